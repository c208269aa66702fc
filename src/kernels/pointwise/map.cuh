// y = epilogue(): any elementwise expression, and any copy between layouts. A thread makes kLanes elements, taken in
// the order in which y lies in memory. With kUpdates y may be one of its inputs, and then only what changes is touched.
#pragma once

#include "kernels/device/common.cuh"

namespace tenon::device {

template <class P>
DEVICE void map(const P& problem) {
  release_dependents();
  const typename P::Index first = thread_in_grid<P>() * P::kLanes;
  wait_for_dependencies();
  if (first >= problem.count()) return;
  const typename P::At at = {0, 0, first};
  if constexpr (P::kUpdates) {
    const auto changes = problem.changes().finish(at, problem.changes().load_sides(at), {});
    bool is_needed = !problem.is_in_place();
#pragma unroll
    for (const bool change : changes.at) is_needed |= change;
    if (!is_needed) return;
  }
  finish_and_store(problem, at, Vec<typename P::Result, P::kLanes>{});
}

}  // namespace tenon::device
