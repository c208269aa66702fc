// A recurrent layer (see Recur in ir/ops.h). A thread takes one row of the batch through one direction.
#pragma once

#include "kernels/device/common.cuh"

namespace tenon::device {

template <class P>
DEVICE typename P::Index time_at(const P& problem, int direction, typename P::Index step) {
  return P::kReverse || direction == 1 ? problem.times() - 1 - step : step;
}

template <class P, class... Position>
DEVICE void show(const P& problem, float value, Position... position) {
  problem.narrowing(Vec<float, 1>{value});
  problem.y(position...) = narrow<typename P::Out>(value);
}

template <class P>
DEVICE void recur(const P& problem) {
  using Index = typename P::Index;
  release_dependents();
  const Index row = thread_in_grid<P>() / P::kDirections;
  const int direction = thread_in_grid<P>() % P::kDirections;
  wait_for_dependencies();
  if (row >= problem.rows()) return;

  float states[P::kUnits][P::kStates], operand[P::kUnits];
#pragma unroll 1
  for (int unit = 0; unit < P::kUnits; ++unit) problem.start(states[unit], row, direction, unit);
  for (Index step = 0; step < problem.times(); ++step) {
    const Index time = time_at(problem, direction, step);
    const bool is_running = time < problem.length(row);
#pragma unroll
    for (int phase = 0; phase < P::kPhases; ++phase) {
#pragma unroll 1
      for (int unit = 0; unit < P::kUnits; ++unit) operand[unit] = states[unit][0];
#pragma unroll 1
      for (int unit = 0; unit < P::kUnits && is_running; ++unit) {
        float sums[P::kMostGates] = {}, feedback[P::kMostGates] = {};
#pragma unroll
        for (int gate = 0; gate < P::gates_in(phase); ++gate) {
          const int column = (P::first_gate(phase) + gate) * P::kUnits + unit;
          sums[gate] = widen(problem.sum(time, row, direction, column));
#pragma unroll 1
          for (int k = 0; k < P::kUnits; ++k)
            feedback[gate] += operand[k] * widen(problem.weight(direction, column, k));
        }
        problem.advance(phase, states[unit], sums, feedback);
      }
    }
#pragma unroll 1
    for (int unit = 0; unit < P::kUnits; ++unit)
      show(problem, is_running ? states[unit][0] : 0, time, row, direction, unit);
  }
#pragma unroll 1
  for (int i = 0; i < P::kUnits * P::kChanging; ++i)
    show(problem, states[i / P::kChanging][i % P::kChanging], problem.times() + i % P::kChanging, row, direction,
         i / P::kChanging);
}

}  // namespace tenon::device
