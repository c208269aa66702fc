// y[pixel, channel] = epilogue(combine over the window's taps that lie inside x), for any number of spatial axes and
// any layout. A thread makes kLanes channels of one pixel.
#pragma once

#include "kernels/device/common.cuh"

namespace tenon::device {

template <class P>
DEVICE void pool(const P& problem) {
  using T = typename P::Result;
  release_dependents();
  const typename P::Index thread = thread_in_grid<P>();
  wait_for_dependencies();
  if (thread >= problem.count()) return;

  const typename P::At at = problem.position(thread);
  const auto origin = problem.origin(at.batch, at.row);
  Vec<T, P::kLanes> total;
#pragma unroll
  for (T& value : total.at) value = P::identity();
  int counted = 0;
#pragma unroll(P::kTaps <= 25 ? P::kTaps : 4)
  for (int i = 0; i < P::kTaps; ++i) {
    const auto tap = problem.tap(i);
    const bool inside = problem.inside(origin, tap);
    decltype(problem.load_x(0, 0)) x = {};
    if (inside) x = problem.load_x(origin.offset + tap.offset, at.column);
#pragma unroll
    for (int lane = 0; lane < P::kLanes; ++lane)
      total.at[lane] = inside ? P::combine(total.at[lane], x.get(lane)) : total.at[lane];
    counted += P::kCountPadding ? problem.inside_padding(origin, tap) : inside;
  }
  if constexpr (P::kMean)
#pragma unroll
    for (T& value : total.at) value = scalar::divide(value, static_cast<T>(greater(counted, 1)));
  finish_and_store(problem, at, total);
}

}  // namespace tenon::device
