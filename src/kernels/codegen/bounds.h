// How large a task's results can be, as far as its formula and its operands' types say.
#pragma once

#include <algorithm>
#include <limits>

#include "kernels/task/task.h"

namespace tenon {

/// Holds every finite value.
struct Bounds {
  double least = -std::numeric_limits<double>::infinity();
  double greatest = std::numeric_limits<double>::infinity();

  double magnitude() const { return std::max(-least, greatest); }
};

Bounds bounds_of(const View& view);
/// Of what the epilogue gives, before it is rounded.
Bounds bounds_of(const Task& task);

}  // namespace tenon
