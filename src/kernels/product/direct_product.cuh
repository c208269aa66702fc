// y[batch, row, column] = epilogue(bias + sum over tap and k of a[batch, row, tap, k] * b[batch, tap, k, column]): any
// convolution or matrix product, in any element type and layout, without tensor cores. A thread makes kLanes columns
// of one row.
#pragma once

#include "kernels/device/common.cuh"

namespace tenon::device {

template <class P>
DEVICE void direct_product(const P& problem) {
  using Index = typename P::Index;
  using T = typename P::Sum;
  release_dependents();
  const Index thread = thread_in_grid<P>();
  const bool active = thread < problem.count();
  const typename P::At at = problem.position(active ? thread : 0);
  Vec<T, P::kLanes> sum = {};
  if constexpr (P::kBias && !P::kScaled) {
    const auto bias = problem.load_bias(at.column);
#pragma unroll
    for (int lane = 0; lane < P::kLanes; ++lane) sum.at[lane] = bias.get(lane);
  }
  wait_for_dependencies();
  if (!active) return;

  const auto origin = problem.origin(at.batch, at.row);
#pragma unroll(P::kUnrolledTaps)
  for (int i = 0; i < P::kTaps; ++i) {
    const auto tap = problem.tap(i);
    const bool inside = problem.inside(origin, tap);
#pragma unroll 4
    for (Index k = 0; k < problem.depth(); ++k) {
      decltype(problem.load_a(0, 0, 0)) a = {};
      if (inside) a = problem.load_a(origin.offset + tap.offset, k, at.column);
      const auto b = problem.load_b(at.batch, i, k, at.column);
#pragma unroll
      for (int lane = 0; lane < P::kLanes; ++lane)
        sum.at[lane] = scalar::add(sum.at[lane], scalar::multiply<T>(a.get(lane), b.get(lane)));
    }
  }
  if constexpr (P::kScaled) {
    const auto bias = problem.load_bias(at.column), scale = problem.load_scale(at.column);
    Vec<float, P::kLanes> scaled;
#pragma unroll
    for (int lane = 0; lane < P::kLanes; ++lane)
      scaled.at[lane] = ::fmaf(sum.at[lane], scale.get(lane), bias.get(lane));
    finish_and_store(problem, at, scaled);
  } else {
    finish_and_store(problem, at, sum);
  }
}

}  // namespace tenon::device
