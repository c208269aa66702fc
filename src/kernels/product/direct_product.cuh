// y[batch, row, column] = epilogue(bias + sum over tap and k of a[batch, row, tap, k] * b[batch, tap, k, column]): any
// convolution or matrix product, in any element type and layout, without tensor cores. A thread makes kLanes columns
// of one row, and with a kDistance also the sums of their partners.
#pragma once

#include "kernels/device/common.cuh"

namespace tenon::device {

template <class P>
DEVICE Vec<typename P::Sum, P::kLanes> direct_sums(const P& problem, const typename P::At& at) {
  using Index = typename P::Index;
  using T = typename P::Sum;
  Vec<T, P::kLanes> sum = {};
  if constexpr (P::kBias && !P::kScaled) {
    const auto bias = problem.load_bias(at.column);
#pragma unroll
    for (int lane = 0; lane < P::kLanes; ++lane) sum.at[lane] = bias.get(lane);
  }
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
  return sum;
}

template <class P>
DEVICE void direct_product(const P& problem) {
  release_dependents();
  const typename P::Index thread = thread_in_grid<P>();
  const bool active = thread < problem.count();
  const typename P::At at = problem.position(active ? thread : 0);
  wait_for_dependencies();
  if (!active) return;

  const auto sum = direct_sums(problem, at);
  if constexpr (P::kDistance > 0) {
    const int way = at.column / P::kDistance % 2 == 0 ? P::kDistance : -P::kDistance;
    const auto partners = direct_sums(problem, {at.batch, at.row, at.column + way});
    problem.store(at, problem.finish(at, problem.load_sides(at), sum, partners));
  } else if constexpr (P::kScaled) {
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
