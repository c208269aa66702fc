#include "trace/spool.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>

#include "base/error.h"

namespace tenon::trace {
namespace {

template <class T>
std::string_view bytes_of(const T* values, size_t count = 1) {
  return {reinterpret_cast<const char*>(values), count * sizeof(T)};
}

std::string chunk(SpoolChunk::Holds holds, std::string_view bytes, uint64_t start_ns = 0) {
  const SpoolChunk head = {holds, static_cast<uint32_t>(bytes.size()), start_ns};
  return std::string(bytes_of(&head)).append(bytes);
}

class Spool final : public Sink {
 public:
  explicit Spool(const std::string& folder) : path_(format("{}/{}XXXXXX", folder, kSpoolPrefix)) {
    const int file = mkostemp(path_.data(), O_CLOEXEC);
    if (file < 0) fail(ErrorCode::kIo, "this process is not traced: cannot write in {}", quote(folder));
    close(file);
    std::strncpy(header_.program.data(), program_invocation_short_name, header_.program.size() - 1);
    save_header();
  }

  void add_context(uint32_t /*context*/, const TracedGpu& gpu) override {
    append(chunk(SpoolChunk::Holds::kGpu, bytes_of(&gpu)));
    save_header();
  }

  void add_events(std::span<const Event> events, const Names& names) override {
    if (events.empty()) return;
    std::string bytes;
    for (uint32_t name = names_saved_; name < names.size(); ++name)
      bytes += chunk(SpoolChunk::Holds::kName, names[name]);
    bytes += chunk(SpoolChunk::Holds::kEvents, bytes_of(events.data(), events.size()), events.front().start_ns);
    if (append(bytes))
      names_saved_ = names.size();
    else
      header_.lost += events.size();
    save_header();
  }

  void add_lost(uint64_t count) override {
    header_.lost += count;
    save_header();
  }

  void add_failure(const std::string& message) override {
    append(chunk(SpoolChunk::Holds::kFailure, message));
    save_header();
  }

  void finish(const Names& /*names*/) override {
    header_.finished = 1;
    save_header();
  }

 private:
  bool append(std::string_view bytes) {
    const int error = write_to(path_, bytes, 0, static_cast<int64_t>(header_.valid_bytes));
    if (error == 0)
      header_.valid_bytes += bytes.size();
    else
      header_.write_error = error;
    return error == 0;
  }

  void save_header() { write_to(path_, bytes_of(&header_), 0, 0); }

  std::string path_;
  SpoolHeader header_ = {.valid_bytes = sizeof(SpoolHeader), .process = getpid()};
  uint32_t names_saved_ = 0;
};

}  // namespace

std::unique_ptr<Sink> open_spool(const std::string& folder) { return std::make_unique<Spool>(folder); }

}  // namespace tenon::trace
