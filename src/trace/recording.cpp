#include "trace/recording.h"

#include <cxxabi.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <filesystem>

#include "base/error.h"

namespace tenon::trace {
namespace {

/// Reads rather than maps, so that a long trace does not count as our memory.
class SpoolFile {
 public:
  explicit SpoolFile(const std::string& path) : path_(path), file_(std::fopen(path.c_str(), "rbe")) {}
  SpoolFile(const SpoolFile&) = delete;
  SpoolFile& operator=(const SpoolFile&) = delete;
  ~SpoolFile() {
    if (file_ != nullptr) std::fclose(file_);
  }

  bool try_read(uint64_t offset, void* into, size_t bytes) {
    return file_ != nullptr && fseeko(file_, static_cast<off_t>(offset), SEEK_SET) == 0 &&
           std::fread(into, 1, bytes, file_) == bytes;
  }
  void read(uint64_t offset, void* into, size_t bytes) { require(try_read(offset, into, bytes)); }
  void require(bool holds) const {
    if (!holds)
      fail(ErrorCode::kIo, "the trace in {} was damaged or removed. Set TMPDIR to a folder that the program leaves be",
           quote(path_));
  }

 private:
  std::string path_;
  std::FILE* file_;
};

}  // namespace

Recording::Recording(const std::string& folder) {
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator(folder, error))
    if (entry.path().filename().native().starts_with(kSpoolPrefix)) index(entry.path());
  SpoolFile(folder).require(!error);
  std::ranges::stable_sort(runs_, {}, &Run::start_ns);
}

void Recording::index(const std::string& path) {
  SpoolFile spool(path);
  TracedProcess& process = processes_.emplace_back();
  File& file = files_.emplace_back(File{path});
  if (!spool.try_read(0, &process.header, sizeof process.header)) {
    process = {.failures = {"it could not write its trace. Free some space, or set TMPDIR to another disk"}};
    return;
  }
  process.header.program.back() = '\0';
  const uint64_t end = process.header.valid_bytes;
  SpoolChunk chunk;
  for (uint64_t offset = sizeof process.header; offset < end; offset += chunk.bytes) {
    spool.read(offset, &chunk, sizeof chunk);
    offset += sizeof chunk;
    spool.require(offset + chunk.bytes <= end);
    if (chunk.holds == SpoolChunk::Holds::kEvents) {
      spool.require(chunk.bytes >= sizeof(Event));
      runs_.push_back({chunk.start_ns, files_.size() - 1, offset, chunk.bytes / sizeof(Event)});
    } else if (chunk.holds == SpoolChunk::Holds::kGpu) {
      TracedGpu gpu;
      spool.read(offset, &gpu, sizeof gpu);
      gpu.name.back() = '\0';
      file.gpus[gpu.device] = add_gpu(gpu);
    } else {
      std::string text(chunk.bytes, '\0');
      spool.read(offset, text.data(), text.size());
      if (chunk.holds == SpoolChunk::Holds::kName)
        file.names.push_back(names_.add(text));
      else
        process.failures.push_back(std::move(text));
    }
  }
}

uint32_t Recording::add_gpu(const TracedGpu& gpu) {
  const bool identified = gpu.uuid != TracedGpu().uuid;
  for (size_t i = 0; i < gpus_.size(); ++i)
    if (gpus_[i].uuid == gpu.uuid && (identified || gpus_[i].device == gpu.device)) return i;
  gpus_.push_back(gpu);
  return gpus_.size() - 1;
}

std::vector<Event> Recording::load(const Run& run) {
  File& file = files_[run.process];
  SpoolFile spool(file.path);
  std::vector<Event> events(run.count);
  spool.read(run.offset, events.data(), events.size() * sizeof(Event));
  for (Event& event : events) {
    spool.require(event.name < file.names.size() && event.activity <= Activity::kRange);
    event.name = file.names[event.name];
    if (!event.on_gpu()) continue;
    if (!file.gpus.contains(event.device)) file.gpus[event.device] = add_gpu({.device = event.device});
    event.device = file.gpus[event.device];
  }
  return events;
}

void Recording::replay(const Visitor& visit) {
  // A run is read a part at a time, from when its first event is due: a long range makes many runs overlap.
  constexpr size_t kEventsPerPart = 512;
  struct Cursor {
    Run rest;
    std::vector<Event> part;
    size_t next = 0;
  };
  std::multimap<uint64_t, Cursor> due;
  for (const Run& run : runs_) due.emplace(run.start_ns, Cursor{run});
  while (!due.empty()) {
    auto node = due.extract(due.begin());
    Cursor& cursor = node.mapped();
    const uint64_t until_ns = due.empty() ? UINT64_MAX : due.begin()->first;
    while (cursor.next < cursor.part.size() || cursor.rest.count > 0) {
      if (cursor.next == cursor.part.size()) {
        Run part = cursor.rest;
        part.count = std::min(part.count, kEventsPerPart);
        cursor.part = load(part), cursor.next = 0;
        cursor.rest.count -= part.count, cursor.rest.offset += part.count * sizeof(Event);
      }
      const Event& event = cursor.part[cursor.next];
      if (event.start_ns > until_ns) {
        node.key() = event.start_ns;
        due.insert(std::move(node));
        break;
      }
      visit(event, processes_[cursor.rest.process]);
      ++cursor.next;
    }
  }
}

std::string demangled(const std::string& symbol) {
  char* text = symbol.starts_with("_Z") ? abi::__cxa_demangle(symbol.c_str(), nullptr, nullptr, nullptr) : nullptr;
  std::string name = text != nullptr ? text : symbol;
  std::free(text);
  return name;
}

}  // namespace tenon::trace
