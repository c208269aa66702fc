// y[column] = epilogue(combine over i of x[column, i]), in any layout. A team of kTeam threads makes kLanes outputs.
// Where the reduced axes are the ones that lie together in memory, a load takes kDepthLanes elements along them.
#pragma once

#include "kernels/device/team.cuh"

namespace tenon::device {

template <class P>
DEVICE void reduce(const P& problem) {
  using Index = typename P::Index;
  using T = typename P::Result;
  using Threads = Team<P::kThreads, P::kTeam, P::kDepthIsInner>;
  static_assert(P::kLanes == 1 || P::kDepthLanes == 1);
  constexpr int kWidth = P::kLanes * P::kDepthLanes, kStride = P::kTeam * P::kDepthLanes;

  release_dependents();
  const Index column = (static_cast<Index>(blockIdx.x) * Threads::kPerBlock + Threads::in_block()) * P::kLanes;
  const bool active = column < problem.count();
  Vec<T, kWidth> partial;
#pragma unroll
  for (T& value : partial.at) value = P::identity();
  wait_for_dependencies();

  if (active) {
    // The last loads are issued together too, where an unrolled loop would wait for each of its remainder.
#pragma unroll 1
    for (Index i = Threads::member() * P::kDepthLanes; i < problem.depth(); i += P::kTogether * kStride) {
      decltype(problem.load_x(0, 0)) x[P::kTogether] = {};
#pragma unroll
      for (int j = 0; j < P::kTogether; ++j)
        if (j * kStride < problem.depth() - i) x[j] = problem.load_x(column, i + j * kStride);
#pragma unroll
      for (int j = 0; j < P::kTogether; ++j)
#pragma unroll
        for (int lane = 0; lane < kWidth; ++lane)
          if (j * kStride < problem.depth() - i)
            partial.at[lane] = P::combine(partial.at[lane], lane_as<T>(x[j], lane));
    }
  }
  Vec<T, P::kLanes> total;
#pragma unroll
  for (int lane = 0; lane < kWidth; ++lane)
    total.at[lane % P::kLanes] = lane < P::kLanes ? partial.at[lane] : P::combine(total.at[0], partial.at[lane]);
  Threads::template reduce<true>(total, [](T a, T b) { return P::combine(a, b); });
  if (!active || Threads::member() > 0) return;

  if constexpr (P::kMean)
#pragma unroll
    for (T& value : total.at) value = scalar::divide(value, static_cast<T>(greater<Index>(problem.depth(), 1)));
  finish_and_store(problem, {0, 0, column}, total);
}

}  // namespace tenon::device
