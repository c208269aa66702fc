// y = epilogue((x - mean) / sqrt(variance + epsilon)) along each row (see rows.cuh); without kCenter the mean counts as
// zero. The variance is taken about the mean, in a pass of its own, so a large mean costs no accuracy.
#pragma once

#include "kernels/rows/rows.cuh"

namespace tenon::device {

template <class P>
DEVICE void norm(const P& problem) {
  using T = typename P::Result;
  Rows<P> rows(problem);
  const T share = 1 / static_cast<T>(problem.depth());
#pragma unroll
  for (int turn = 0; turn < P::kTurns; ++turn) {
    rows.start(turn);
    typename Rows<P>::Totals mean = {};
    if constexpr (P::kCenter) mean = rows.sum([](T value, int) { return value; });
#pragma unroll
    for (T& value : mean.at) value *= share;
    auto factor = rows.sum([&](T value, int row) { return (value - mean.at[row]) * (value - mean.at[row]); });
#pragma unroll
    for (T& value : factor.at) value = 1 / scalar::sqrt(value * share + P::epsilon());
    rows.store([&](T value, int row) { return (value - mean.at[row]) * factor.at[row]; });
  }
}

}  // namespace tenon::device
