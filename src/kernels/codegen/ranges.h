// What values the integers of an epilogue can take. Positions are int64 in the graph, which a GPU is slow at, and most
// fit 32 bits and need no clamp.
#pragma once

#include <optional>

#include "kernels/task/task.h"

namespace tenon {

/// Within int32.
struct IntegerRange {
  int64_t least = 0;
  int64_t greatest = 0;
};

/// By step of a tape of the task's epilogue; nothing for a float, or if it may not fit.
std::vector<std::optional<IntegerRange>> ranges_of(const Task& task, std::span<const TapeStep> tape);

}  // namespace tenon
