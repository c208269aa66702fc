// y[row, column] = epilogue(exp(x - max) / sum), or its logarithm. A team of kTeam threads takes a row. With kKept > 0
// each thread keeps that many loads in registers, so x is read once; otherwise it is read three times.
#pragma once

#include "kernels/device/team.cuh"

namespace tenon::device {

template <class P>
DEVICE void softmax(const P& problem) {
  using Index = typename P::Index;
  using T = typename P::Result;
  using Threads = Team<P::kThreads, P::kTeam, true>;
  using Values = Vec<T, P::kLanes>;
  constexpr int kStride = P::kTeam * P::kLanes;

  release_dependents();
  const Index own_row = static_cast<Index>(blockIdx.x) * Threads::kPerBlock + Threads::in_block();
  const Index row = lesser(own_row, problem.rows() - 1);  // Spare teams repeat the last row, for the barriers' sake.
  const Index first = Threads::member() * P::kLanes;
  const auto load = [&](Index column) {
    const auto x = problem.load_x(row, column);
    Values values;
#pragma unroll
    for (int lane = 0; lane < P::kLanes; ++lane) values.at[lane] = x.get(lane);
    return values;
  };
  Values kept[P::kKept > 0 ? P::kKept : 1];
  const auto for_each = [&](auto visit) {
    if constexpr (P::kKept > 0) {
#pragma unroll
      for (int i = 0; i < P::kKept; ++i)
        if (first + i * kStride < problem.columns()) visit(first + i * kStride, kept[i]);
    } else {
      for (Index column = first; column < problem.columns(); column += kStride) {
        Values values = load(column);
        visit(column, values);
      }
    }
  };
  wait_for_dependencies();
  if constexpr (P::kKept > 0) for_each([&](Index column, Values& values) { values = load(column); });

  Vec<T, 1> top = {P::lowest()};
  for_each([&](Index, Values& values) {
#pragma unroll
    for (const T value : values.at) top.at[0] = scalar::max(top.at[0], value);
  });
  Threads::reduce(top, [](T a, T b) { return scalar::max(a, b); });

  constexpr bool kKeepsPowers = P::kKept > 0 && !P::kLog;
  Vec<T, 1> sum = {0};
  T lost = 0;  // Kahan's correction, for a thread that adds up a long row.
  for_each([&](Index, Values& values) {
    T part = -lost;
#pragma unroll
    for (T& value : values.at) {
      const T power = P::exp(value - top.at[0]);
      part += power;
      if constexpr (kKeepsPowers) value = power;
    }
    const T total = sum.at[0] + part;
    if constexpr (P::kKept == 0) lost = total - sum.at[0] - part;
    sum.at[0] = total;
  });
  Threads::reduce(sum, [](T a, T b) { return a + b; });

  if (own_row != row) return;
  const T factor = P::kLog ? scalar::log(sum.at[0]) : 1 / sum.at[0];
  for_each([&](Index column, Values& values) {
#pragma unroll
    for (T& value : values.at)
      value = P::kLog ? value - top.at[0] - factor : (kKeepsPowers ? value : P::exp(value - top.at[0])) * factor;
    finish_and_store(problem, {0, row, column}, values);
  });
}

}  // namespace tenon::device
