// The mean and the variance of each row of x, in one pass and any layout. A team of kTeam threads takes a row, or one
// for each lane. With kOfParts, x holds the means of equal parts of the row, whose own variances are added.
//
// A thread sums the distances from its first element and their squares, so a large mean costs no accuracy.
#pragma once

#include "kernels/device/team.cuh"

namespace tenon::device {

template <class P>
DEVICE void moments(const P& problem) {
  using Index = typename P::Index;
  using T = typename P::Result;
  using Threads = Team<P::kThreads, P::kTeam, P::kDepthIsInner>;
  using Totals = Vec<T, P::kLanes>;
  constexpr int kWidth = P::kLanes * P::kDepthLanes, kStride = P::kTeam * P::kDepthLanes;

  release_dependents();
  const Index own_row = (block_in_order(problem) * Threads::kPerBlock + Threads::in_block()) * P::kLanes;
  const Index row = lesser(own_row, problem.count() - P::kLanes);  // Spare teams repeat one, for the barriers' sake.
  const Index first = Threads::member() * P::kDepthLanes;
  wait_for_dependencies();

  const auto pivot = problem.load_x(row, first < problem.depth() ? first : 0);
  Totals sum = {}, squares = {};
  T count = 0;
#pragma unroll 1
  for (Index i = first; i < problem.depth(); i += P::kTogether * kStride) {
    decltype(problem.load_x(0, 0)) x[P::kTogether];
    decltype(problem.load_variance(0, 0)) variances[P::kTogether];
#pragma unroll
    for (int j = 0; j < P::kTogether; ++j) {
      const Index along = j * kStride < problem.depth() - i ? i + j * kStride : i;
      x[j] = problem.load_x(row, along), variances[j] = problem.load_variance(row, along);
    }
#pragma unroll
    for (int j = 0; j < P::kTogether; ++j) {
      if (j * kStride >= problem.depth() - i) break;
      count += P::kDepthLanes;
#pragma unroll
      for (int lane = 0; lane < kWidth; ++lane) {
        const T distance = x[j].get(lane) - pivot.get(lane % P::kLanes);
        sum.at[lane % P::kLanes] += distance, squares.at[lane % P::kLanes] += distance * distance;
        if constexpr (P::kOfParts)
          squares.at[lane % P::kLanes] += scalar::abs(variances[j].get(lane));  // Never negative, even in a trial.
      }
    }
  }

  const auto add = [](T a, T b) { return a + b; };
  const T share = 1 / static_cast<T>(problem.depth()), own_share = 1 / scalar::max(count, T{1});
  Totals own_mean, mean, variance;
#pragma unroll
  for (int lane = 0; lane < P::kLanes; ++lane) {
    own_mean.at[lane] = pivot.get(lane) + sum.at[lane] * own_share;
    mean.at[lane] = own_mean.at[lane] * (count * share);
  }
  Threads::reduce(mean, add);
#pragma unroll
  for (int lane = 0; lane < P::kLanes; ++lane) {
    const T apart = own_mean.at[lane] - mean.at[lane];
    const T own = scalar::max(squares.at[lane] - sum.at[lane] * (sum.at[lane] * own_share), T{0});
    variance.at[lane] = (own + count * apart * apart) * share;
  }
  Threads::template reduce<true>(variance, add);
  if (own_row != row || Threads::member() > 0) return;
  finish_and_store(problem, {0, 0, row}, mean);
  finish_and_store(problem, {1, 0, row}, variance);
}

}  // namespace tenon::device
