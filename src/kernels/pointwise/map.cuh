// y = epilogue(): any elementwise expression, and any copy between layouts. A thread makes kLanes elements, taken in
// the order in which y lies in memory.
#pragma once

#include "kernels/device/common.cuh"

namespace tenon::device {

template <class P>
DEVICE void map(const P& problem) {
  release_dependents();
  const typename P::Index first = thread_in_grid<P>() * P::kLanes;
  wait_for_dependencies();
  if (first < problem.count()) finish_and_store(problem, {0, 0, first}, Vec<typename P::Result, P::kLanes>{});
}

}  // namespace tenon::device
