// What softmax and norms share: several passes over each row of x, by a team of kTeam threads, and then a result for
// every element. A row is whatever axes are reduced, in any layout.
//
// With kDepthIsInner a thread's lanes lie along its row; otherwise each lane is a row of its own. With kKept > 0 a
// thread keeps that many loads in registers, so x is read once; otherwise it is read in every pass.
//
// With kTurns > 1 a team takes that many rows, one after another. They have the same side inputs, which it loads once.
#pragma once

#include "kernels/device/team.cuh"

namespace tenon::device {

template <class P>
struct Rows {
  using Index = typename P::Index;
  using T = typename P::Result;
  using Threads = Team<P::kThreads, P::kTeam, P::kDepthIsInner>;
  using Values = Vec<T, P::kLanes>;
  static constexpr int kRows = P::kDepthIsInner ? 1 : P::kLanes;  ///< Of one thread. Lane i belongs to row i % kRows.
  using Totals = Vec<T, kRows>;
  static constexpr int kStride = P::kTeam * P::kLanes / kRows;
  static constexpr bool kEarlySides = P::kKept > 0 && P::kKept * sizeof(typename P::Sides) <= 192 && P::kThreads <= 256;
  static constexpr int kSlots = P::kKept > 0 ? P::kKept : 1;

  const P& problem;
  Index own_row = 0, row = 0;
  const Index first = Threads::member() * P::kLanes / kRows;
  decltype(problem.load_x(0, 0)) fetched[P::kTurns][kSlots];
  Values kept[kSlots];
  typename P::Sides sides[kEarlySides ? P::kKept : 1];

  DEVICE explicit Rows(const P& problem) : problem(problem) {
    release_dependents();
    wait_for_dependencies();
#pragma unroll
    for (int i = 0; i < P::kTurns * P::kKept; ++i) {
      const int turn = i / kSlots, slot = i % kSlots;
      // Past the row's end its last elements are read again, so that no branch parts the loads.
      const Index along = lesser(first + slot * kStride, problem.depth() - P::kLanes / kRows);
      go_to(turn);
      fetched[turn][slot] = problem.load_x(row, along);
      if (kEarlySides && turn == 0) sides[kEarlySides ? slot : 0] = problem.load_sides({0, row, along});
    }
  }

  DEVICE void go_to(int turn) {
    own_row = ((block_in_order(problem) * P::kTurns + turn) * Threads::kPerBlock + Threads::in_block()) * kRows;
    row = lesser(own_row, problem.count() - kRows);  // Spare teams repeat the last row, for the barriers' sake.
  }

  DEVICE void start(int turn) {
    go_to(turn);
#pragma unroll
    for (int i = 0; i < P::kKept; ++i) kept[i] = widened(fetched[turn][i]);
  }

  template <class Loaded>
  static DEVICE Values widened(const Loaded& x) {
    Values values;
#pragma unroll
    for (int lane = 0; lane < P::kLanes; ++lane) values.at[lane] = x.get(lane);
    return values;
  }

  /// Calls `visit(slot, along, values)`. Changes to the values last only if they are kept.
  template <class Visit>
  DEVICE void for_each(Visit visit) {
    if constexpr (P::kKept > 0) {
#pragma unroll
      for (int i = 0; i < P::kKept; ++i)
        if (first + i * kStride < problem.depth()) visit(i, first + i * kStride, kept[i]);
    } else {
#pragma unroll 4
      for (Index along = first; along < problem.depth(); along += kStride) {
        Values values = widened(problem.load_x(row, along));
        visit(0, along, values);
      }
    }
  }

  DEVICE Totals largest() {
    Totals top;
#pragma unroll
    for (T& value : top.at) value = -static_cast<T>(__uint_as_float(0x7F800000));
    for_each([&](int, Index, Values& values) {
#pragma unroll
      for (int lane = 0; lane < P::kLanes; ++lane)
        top.at[lane % kRows] = scalar::max(top.at[lane % kRows], values.at[lane]);
    });
    Threads::reduce(top, [](T a, T b) { return scalar::max(a, b); });
    return top;
  }

  /// Each row's sum of `term(value, row)`.
  template <class Term>
  DEVICE Totals sum(Term term) {
    Totals total = {}, lost = {};  // Kahan's correction, for a thread that adds up a long row.
    for_each([&](int, Index, Values& values) {
#pragma unroll
      for (int r = 0; r < kRows; ++r) {
        T part = -lost.at[r];
#pragma unroll
        for (int lane = r; lane < P::kLanes; lane += kRows) part += term(values.at[lane], r);
        const T next = total.at[r] + part;
        if (P::kKept == 0 && next - next == 0) lost.at[r] = next - total.at[r] - part;
        total.at[r] = next;
      }
    });
    Threads::reduce(total, [](T a, T b) { return a + b; });
    return total;
  }

  /// Sends `result(value, row)` through the epilogue.
  template <class Result>
  DEVICE void store(Result result) {
    if (own_row != row) return;
    for_each([&](int slot, Index along, Values& values) {
#pragma unroll
      for (int lane = 0; lane < P::kLanes; ++lane) values.at[lane] = result(values.at[lane], lane % kRows);
      const typename P::At at = {0, row, along};
      problem.store(at,
                    problem.finish(at, kEarlySides ? sides[kEarlySides ? slot : 0] : problem.load_sides(at), values));
    });
  }
};

}  // namespace tenon::device
