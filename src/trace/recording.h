#pragma once

#include <functional>
#include <map>
#include <vector>

#include "trace/spool.h"

namespace tenon::trace {

struct TracedProcess {
  SpoolHeader header;
  std::vector<std::string> failures;
};

/// The spool files of one run. It holds their names and an index, never their events.
class Recording {
 public:
  /// Gets an event whose `name` and `device` are places in `names()` and `gpus()`.
  using Visitor = std::function<void(const Event& event, const TracedProcess& process)>;

  explicit Recording(const std::string& folder);

  /// Those that started CUDA.
  const std::vector<TracedProcess>& processes() const { return processes_; }
  /// A GPU that several processes used is here once, whatever number each had for it.
  const std::vector<TracedGpu>& gpus() const { return gpus_; }
  const Names& names() const { return names_; }
  /// When the first event began.
  uint64_t start_ns() const { return runs_.empty() ? 0 : runs_.front().start_ns; }

  /// Visits the events of all processes in order of their start.
  void replay(const Visitor& visit);

 private:
  struct Run {
    uint64_t start_ns = 0;
    size_t process = 0;
    uint64_t offset = 0;
    size_t count = 0;
  };
  struct File {
    std::string path;
    std::vector<uint32_t> names;
    std::map<uint32_t, uint32_t> gpus;
  };

  void index(const std::string& path);
  uint32_t add_gpu(const TracedGpu& gpu);
  std::vector<Event> load(const Run& run);

  std::vector<TracedProcess> processes_;
  std::vector<File> files_;
  std::vector<TracedGpu> gpus_;
  Names names_;
  std::vector<Run> runs_;
};

/// A C++ symbol as its source spells it; any other name as it is.
std::string demangled(const std::string& symbol);

}  // namespace tenon::trace
