// y[row, column] = epilogue(bias + sum over tap and k of x[neighbours[row, tap], k] * w[column, tap, k]): sparse
// convolution in any layout, without tensor cores. A thread makes kLanes columns of one row.
#pragma once

#include "kernels/device/common.cuh"

namespace tenon::device {

template <class P>
DEVICE void neighbour_product(const P& problem) {
  using Index = typename P::Index;
  using Sum = typename P::Sum;
  release_dependents();
  const Index first = thread_in_grid<P>() * P::kLanes;
  const typename P::At at = {0, first / problem.columns(), first % problem.columns()};
  wait_for_dependencies();
  if (at.row >= problem.live_rows()) return;

  Sum sums[P::kLanes] = {};
  for (int tap = 0; tap < P::kTaps; ++tap) {
    const Index source = problem.neighbours(at.row, tap).get(0);
    if (source < 0 || source >= problem.sources()) continue;
#pragma unroll 4
    for (Index k = 0; k < problem.depth(); ++k) {
      const Sum x = problem.x(source, k);
      const auto w =
          load_packed<P::kLanes>(problem.weights() + (tap * problem.depth() + k) * problem.columns() + at.column);
#pragma unroll
      for (int lane = 0; lane < P::kLanes; ++lane) sums[lane] += x * w.get(lane);
    }
  }
  Vec<float, P::kLanes> result;
#pragma unroll
  for (int lane = 0; lane < P::kLanes; ++lane)
    result.at[lane] = ::fmaf(sums[lane], problem.scale(at.column + lane), problem.bias(at.column + lane));
  finish_and_store(problem, at, result);
}

}  // namespace tenon::device
