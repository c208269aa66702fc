// y[run's row] = the sum, over a run's terms n * kWeightsInRow + k, of weights[n, k] * x[n]. A thread makes kLanes
// columns of one run.
#pragma once

#include "kernels/device/common.cuh"

namespace tenon::device {

/// A run, kept inside the terms.
struct TermRun {
  int row, begin, end;

  template <class P>
  static DEVICE TermRun of(const P& problem, typename P::Index run) {
    return {problem.run(run, 0), greater(problem.run(run, 1), 0),
            lesser(problem.run(run, 2), static_cast<int>(problem.terms()))};
  }

  template <class P>
  DEVICE void store(const P& problem, typename P::Index column, const Vec<float, P::kLanes>& sums) const {
    if (row < 0 || row >= problem.rows()) return;
    problem.narrowing(sums);
    problem.store(row, column, Packed<typename P::Out, P::kLanes>::from(sums));
  }
};

/// A row of x and its factor. A term that names none has the row -1.
struct WeightedRow {
  int row;
  float weight;

  template <class P>
  static DEVICE WeightedRow of(const P& problem, int term) {
    if (term < 0 || term >= P::kWeights) return {-1, 0};
    const int row = static_cast<u32>(term) / P::kWeightsInRow;
    return {row, widen(problem.weight(row, term - row * P::kWeightsInRow))};
  }
};

template <class P>
DEVICE void sum_runs(const P& problem) {
  using Index = typename P::Index;
  release_dependents();
  const Index thread = thread_in_grid<P>(), column = thread % problem.vectors() * P::kLanes;
  wait_for_dependencies();
  if (thread / problem.vectors() >= problem.rows()) return;

  const TermRun run = TermRun::of(problem, thread / problem.vectors());
  Vec<float, P::kLanes> sums = {};
  for (int i = run.begin; i < run.end; ++i) {
    const WeightedRow term = WeightedRow::of(problem, problem.term(i));
    if (term.row < 0) continue;
    const auto x = problem.load_x(term.row, column);
#pragma unroll
    for (int lane = 0; lane < P::kLanes; ++lane) sums.at[lane] += term.weight * x.get(lane);
  }
  run.store(problem, column, sums);
}

}  // namespace tenon::device
