// As sum_runs.cuh, with a warp for each run, so that a long run is no long chain of loads.
//
// Each thread looks up one of 32 terms. Teams of kTeam threads, which together cover a row of x, then take those terms
// in turn, kTogether at a time. The teams' sums are added in a fixed order.
#pragma once

#include "kernels/lidar/sum_runs.cuh"

namespace tenon::device {

template <class P>
DEVICE void sum_runs_warp(const P& problem) {
  constexpr int kTeams = lesser(32 / P::kTeam, 4), kTogether = 4;
  release_dependents();
  const typename P::Index warp = thread_in_grid<P>() / 32;
  const int lane = threadIdx.x % 32, team = lane / P::kTeam, column = lane % P::kTeam * P::kLanes;
  wait_for_dependencies();
  if (warp >= problem.rows()) return;

  const TermRun run = TermRun::of(problem, warp);
  Vec<float, P::kLanes> sums = {};
  if (run.begin < run.end) {
    const auto term_at = [&](int i) { return i < run.end ? problem.term(i) : -1; };
    int next = term_at(run.begin + lane);
#pragma unroll 1
    for (int first = run.begin; first < run.end; first += 32) {
      const WeightedRow own = WeightedRow::of(problem, next);
      next = term_at(first + 32 + lane);
      const int count = lesser(run.end - first, 32);
#pragma unroll 1
      for (int done = 0; done < count; done += kTeams * kTogether) {
        // The rows are asked for before any weight is needed, so that both are on their way together.
        decltype(problem.load_x(0, 0)) x[kTogether] = {};
        bool is_real[kTogether];
#pragma unroll
        for (int i = 0; i < kTogether; ++i) {
          const int holder = done + i * kTeams + team, row = __shfl_sync(~0U, own.row, holder);
          is_real[i] = team < kTeams && holder < count && row >= 0;
          if (is_real[i]) x[i] = problem.load_x(row, column);
        }
#pragma unroll
        for (int i = 0; i < kTogether; ++i) {
          const float held = __shfl_sync(~0U, own.weight, done + i * kTeams + team), weight = is_real[i] ? held : 0;
#pragma unroll
          for (int j = 0; j < P::kLanes; ++j) sums.at[j] += weight * x[i].get(j);
        }
      }
    }
#pragma unroll
    for (float& sum : sums.at) {
      const float own = sum;
#pragma unroll
      for (int other = 1; other < kTeams; ++other) sum += __shfl_sync(~0U, own, lane + other * P::kTeam);
    }
  }
  if (team == 0) run.store(problem, column, sums);
}

}  // namespace tenon::device
