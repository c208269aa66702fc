// y = epilogue(exp(x - max) / sum), or its logarithm, along each row (see rows.cuh).
#pragma once

#include "kernels/rows/rows.cuh"

namespace tenon::device {

template <class P>
DEVICE void softmax(const P& problem) {
  using T = typename P::Result;
  constexpr bool kKeepsPowers = P::kKept > 0 && !P::kLog;
  Rows<P> rows(problem);
  rows.start(0);
  const auto top = rows.largest();
  auto factor = rows.sum([&](T& value, int row) {
    const T power = scalar::exp(value - top.at[row]);
    if constexpr (kKeepsPowers) value = power;
    return power;
  });
#pragma unroll
  for (T& value : factor.at) value = P::kLog ? scalar::log(value) : 1 / value;
  rows.store([&](T value, int row) {
    if constexpr (P::kLog) return value - top.at[row] - factor.at[row];
    return (kKeepsPowers ? value : scalar::exp(value - top.at[row])) * factor.at[row];
  });
}

}  // namespace tenon::device
