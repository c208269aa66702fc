#pragma once

#include <vector>

#include "compiler/schedule.h"

namespace tenon {

struct MemoryPlan {
  std::vector<std::vector<int>> dependencies;  ///< Of each group, with none that others imply.
  std::vector<Address> buffers;                ///< Where each starts.
  int64_t arena_bytes = 0;
};

/// Orders the groups by the data that they pass, and lays the buffers in one arena. Unordered groups may run at the
/// same time, so a buffer takes another's place only if every group that touches the old one comes before, by
/// dependencies, every group that writes the new one.
MemoryPlan plan_memory(const Schedule& schedule);

}  // namespace tenon
