#pragma once

#include <vector>

#include "trace/recording.h"

namespace tenon::trace {

/// All events of one activity and one name.
struct Total {
  Activity activity = Activity::kKernel;
  std::string name;
  uint64_t count = 0;
  uint64_t total_ns = 0;
  uint64_t min_ns = UINT64_MAX;
  uint64_t max_ns = 0;
  uint64_t bytes = 0;
};

/// The time in which at least one of some events ran. They must be added in order of their start.
class Coverage {
 public:
  void add(const Event& event);
  uint64_t covered_ns() const { return covered_ns_; }
  /// From the first start to the last end.
  uint64_t span_ns() const { return last_ns_ - first_ns_; }

 private:
  uint64_t first_ns_ = 0;
  uint64_t last_ns_ = 0;
  uint64_t covered_ns_ = 0;
};

struct GpuUse {
  TracedGpu gpu;
  Coverage all;
  Coverage kernels;
  Coverage copies;
  Coverage kernels_or_copies;

  uint64_t idle_ns() const { return all.span_ns() - all.covered_ns(); }
  /// The time in which a kernel and a copy both ran.
  uint64_t overlap_ns() const { return kernels.covered_ns() + copies.covered_ns() - kernels_or_copies.covered_ns(); }
};

struct Summary {
  std::vector<Total> totals;  ///< The longest first.
  std::vector<GpuUse> gpus;   ///< Those that did something.
};

Summary summarize(Recording& recording);

}  // namespace tenon::trace
