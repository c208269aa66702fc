#include "trace/log.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <climits>
#include <cstdio>
#include <map>
#include <system_error>

#include "base/format.h"
#include "driver/profiler.h"
#include "trace/log_lines.h"

namespace tenon::trace {
namespace {

using Clock = std::chrono::steady_clock;

// A call's record and those of the work that it started come in either order, but close together.
constexpr size_t kCallsKept = size_t{1} << 18;
constexpr size_t kMostWaiting = size_t{1} << 15;
constexpr auto kLongestWait = std::chrono::milliseconds(500);

std::string working_folder() {
  std::array<char, PATH_MAX> folder{};
  return getcwd(folder.data(), folder.size()) != nullptr ? folder.data() : ".";
}

/// Such as /dev/stdout, which all contexts share, and where the program's own output must stay.
bool is_stream(const std::string& path) {
  struct stat status = {};
  return path.starts_with("/dev/std") || (stat(path.c_str(), &status) == 0 && !S_ISREG(status.st_mode));
}

class Log final : public Sink {
 public:
  Log(LogOptions options, uint64_t start_ns) : options_(std::move(options)), start_ns_(start_ns) {
    if (pattern_.empty()) pattern_ = "cuda_profile_%d.log";
  }

  void add_context(uint32_t context, const TracedGpu& gpu) override {
    gpus_[gpu.device] = gpu;
    file_of(context, gpu.device);
    save();
  }

  void add_events(std::span<const Event> events, const Names& names) override {
    const Clock::time_point now = Clock::now();
    for (const Event& event : events) {
      if (event.activity == Activity::kCall) {
        // A runtime call shares its number with the driver calls inside it, and is the one that the program made.
        Call& call = calls_[event.correlation % kCallsKept];
        if (call.correlation != event.correlation || call.ns < event.duration_ns())
          call = {event.correlation, event.duration_ns()};
      } else if (event.on_gpu()) {
        waiting_.push_back({event, now});
      }
    }
    while (!waiting_.empty() && (call_ns(waiting_.front().event) || waiting_.size() > kMostWaiting ||
                                 now - waiting_.front().since > kLongestWait))
      write_first(names);
    save();
  }

  void add_lost(uint64_t count) override { warn(format("{} records of this process were lost", count)); }

  void add_failure(const std::string& message) override {
    complain(message);
    warn(message);
  }

  void finish(const Names& names) override {
    while (!waiting_.empty()) write_first(names);
    save();
  }

 private:
  struct Call {
    uint32_t correlation = 0;
    uint64_t ns = 0;
  };
  struct Waiting {
    Event event;
    Clock::time_point since;
  };
  struct File {
    std::string path;
    std::string unsaved;
    bool created = false;
    bool failed = false;
  };

  std::optional<uint64_t> call_ns(const Event& event) const {
    for (const uint32_t correlation : {event.runtime_correlation, event.correlation})
      if (const Call& call = calls_[correlation % kCallsKept]; correlation != 0 && call.correlation == correlation)
        return call.ns;
    return std::nullopt;
  }

  std::string path_for(size_t number) const {
    std::string path = pattern_.starts_with('/') ? "" : folder_ + "/";
    for (size_t i = 0; i < pattern_.size(); ++i) {
      const std::string_view mark = std::string_view(pattern_).substr(i, 2);
      if (mark == "%d" || mark == "%p")
        path += pattern_[++i] == 'd' ? std::to_string(number) : std::to_string(getpid());
      else
        path += pattern_[i];
    }
    return number == 0 || is_stream(path) || pattern_.find("%d") != std::string::npos ? path
                                                                                      : format("{}.{}", path, number);
  }

  const TracedGpu& gpu_of(uint32_t device) { return gpus_.try_emplace(device, TracedGpu{device}).first->second; }

  File& file_of(uint32_t context, uint32_t device) {
    const size_t number = files_.size();
    const auto [entry, added] = files_.try_emplace(context);
    if (added) entry->second = {path_for(number), log_header(options_, gpu_of(device), number)};
    return entry->second;
  }

  void write_first(const Names& names) {
    const Event& event = waiting_.front().event;
    const LogEntry entry = {event, names[event.name], gpu_of(event.device),
                            event.start_ns - std::min(start_ns_, event.start_ns), call_ns(event)};
    file_of(event.context, event.device).unsaved += log_line(options_, entry);
    waiting_.pop_front();
  }

  void warn(const std::string& message) {
    if (files_.empty()) file_of(0, 0);
    for (auto& [context, file] : files_) file.unsaved += log_warning(message);
    save();
  }

  void save() {
    for (auto& [context, file] : files_) {
      if (file.unsaved.empty()) continue;
      const int flags = file.created || is_stream(file.path) ? 0 : O_CREAT | O_TRUNC;
      const int error = file.failed ? 0 : write_to(file.path, file.unsaved, flags);
      if (error != 0)
        complain(format("cannot write the profiler's log {}: {}. Set CUDA_PROFILE_LOG to another place",
                        quote(file.path), std::generic_category().message(error)));
      file.created = true, file.failed |= error != 0;
      file.unsaved.clear();
    }
  }

  LogOptions options_;
  uint64_t start_ns_;
  std::string pattern_ = profile_variable("_LOG");
  std::string folder_ = working_folder();  ///< The program may move to another.
  std::map<uint32_t, TracedGpu> gpus_;
  std::map<uint32_t, File> files_;  ///< By context.
  std::vector<Call> calls_ = std::vector<Call>(kCallsKept);
  std::deque<Waiting> waiting_;
};

}  // namespace

std::unique_ptr<Sink> open_log(LogOptions options, uint64_t start_ns) {
  return std::make_unique<Log>(std::move(options), start_ns);
}

void complain(std::string_view message) { std::fprintf(stderr, "tenon: %s\n", printable(message).c_str()); }

}  // namespace tenon::trace
