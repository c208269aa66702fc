// As sum_runs.cuh, with a warp for each run, so that a long run is no long chain of loads.
//
// Each thread looks up one of 32 terms. Teams of kTeam threads, which together cover a row of x, then take those terms
// in turn, kTogether at a time. The teams' sums are added in a fixed order.
//
// Most runs are short or empty, so a warp takes kRuns of them, and looks up the next one's terms while it sums.
// Adjacent warps have adjacent runs.
#pragma once

#include "kernels/lidar/sum_runs.cuh"

namespace tenon::device {

/// Adds the first `count` of the warp's terms, of which this thread has `own`.
template <class P, int kTeams>
DEVICE void add_terms(const P& problem, const WeightedRow& own, int count, Vec<float, P::kLanes>& sums) {
  const int team = threadIdx.x % 32 / P::kTeam, column = threadIdx.x % 32 % P::kTeam * P::kLanes;
#pragma unroll 1
  for (int done = 0; done < count; done += kTeams * P::kTogether) {
    // The rows are asked for before any weight is needed, so that both are on their way together.
    decltype(problem.load_x(0, 0)) x[P::kTogether] = {};
    bool is_real[P::kTogether];
#pragma unroll
    for (int i = 0; i < P::kTogether; ++i) {
      const int holder = done + i * kTeams + team, row = __shfl_sync(~0U, own.row, holder);
      is_real[i] = team < kTeams && holder < count && row >= 0;
      if (is_real[i]) x[i] = problem.load_x(row, column);
    }
#pragma unroll
    for (int i = 0; i < P::kTogether; ++i) {
      const float held = __shfl_sync(~0U, own.weight, done + i * kTeams + team), weight = is_real[i] ? held : 0;
#pragma unroll
      for (int j = 0; j < P::kLanes; ++j) sums.at[j] += weight * x[i].get(j);
    }
  }
}

template <class P>
DEVICE void sum_runs_warp(const P& problem) {
  using Index = typename P::Index;
  constexpr int kTeams = lesser(32 / P::kTeam, 4);
  static_assert(P::kRuns < 32);
  release_dependents();
  const Index warp = thread_in_grid<P>() / 32, warps = divide_up(problem.rows(), P::kRuns);
  const int lane = threadIdx.x % 32;
  wait_for_dependencies();
  if (warp >= warps) return;

  const bool has_run = lane < P::kRuns && warp + lane * warps < problem.rows();
  const TermRun own = has_run ? TermRun::of(problem, warp + lane * warps) : TermRun{-1, 0, 0};
  const auto run_of = [&](int holder) {
    return TermRun{__shfl_sync(~0U, own.row, holder), __shfl_sync(~0U, own.begin, holder),
                   __shfl_sync(~0U, own.end, holder)};
  };
  const auto own_term = [&](int first, int end) {
    return first < end && lane < end - first ? problem.term(first + lane) : -1;
  };
  TermRun run = run_of(0);
  int next = own_term(run.begin, run.end);
#pragma unroll 1
  for (int turn = 1; turn <= P::kRuns; ++turn) {
    const TermRun later = run_of(turn);
    const int later_term = own_term(later.begin, later.end);
    Vec<float, P::kLanes> sums = {};
    if (run.begin < run.end) {
#pragma unroll 1
      for (int first = run.begin; first < run.end; first += 32) {
        const WeightedRow term = WeightedRow::of(problem, next);
        next = own_term(first + 32, run.end);
        add_terms<P, kTeams>(problem, term, lesser(run.end - first, 32), sums);
      }
#pragma unroll
      for (float& sum : sums.at) {
        const float part = sum;
#pragma unroll
        for (int other = 1; other < kTeams; ++other) sum += __shfl_sync(~0U, part, lane + other * P::kTeam);
      }
    }
    if (lane < P::kTeam) run.store(problem, lane * P::kLanes, sums);
    run = later, next = later_term;
  }
}

}  // namespace tenon::device
