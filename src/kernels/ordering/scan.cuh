// y[row, column] = epilogue(combine of x[row, columns so far]), in any layout. One thread takes a row, kItems loads at
// a time. A `step` counts along the row in the direction of the scan; the row's length is a multiple of kLanes.
#pragma once

#include "kernels/device/common.cuh"

namespace tenon::device {

template <class P>
using ScanValues = Vec<typename P::Result, P::kLanes>;

template <class P>
DEVICE typename P::Index column_at(const P& problem, typename P::Index step) {
  return P::kReverse ? problem.columns() - P::kLanes - step : step;
}

/// Past the row's end it repeats the last elements, which cannot reach any result that is stored. So no load is
/// conditional, and all of a thread's are in flight together.
template <class P>
DEVICE ScanValues<P> load_steps(const P& problem, typename P::Index row, typename P::Index step) {
  const auto x = problem.load_x(row, column_at(problem, lesser(step, problem.columns() - P::kLanes)));
  ScanValues<P> values;
#pragma unroll
  for (int lane = 0; lane < P::kLanes; ++lane) values.at[lane] = x.get(P::kReverse ? P::kLanes - 1 - lane : lane);
  return values;
}

/// Scans the lanes in place, going on from `running`, and gives the total so far.
template <class P>
DEVICE typename P::Result scan_lanes(ScanValues<P>& values, typename P::Result running) {
#pragma unroll
  for (auto& value : values.at) {
    const auto after = P::combine(running, value);
    value = P::kExclusive ? running : after;
    running = after;
  }
  return running;
}

template <class P>
DEVICE void store_steps(const P& problem, typename P::Index row, typename P::Index step, typename P::Result before,
                        const ScanValues<P>& values) {
  ScanValues<P> result;
#pragma unroll
  for (int lane = 0; lane < P::kLanes; ++lane)
    result.at[P::kReverse ? P::kLanes - 1 - lane : lane] = P::combine(before, values.at[lane]);
  if (step < problem.columns()) finish_and_store(problem, {0, row, column_at(problem, step)}, result);
}

template <class P>
DEVICE void scan(const P& problem) {
  using Index = typename P::Index;
  using T = typename P::Result;
  using Carry = typename P::Carry;

  release_dependents();
  const Index row = thread_in_grid<P>();
  wait_for_dependencies();
  if (row >= problem.rows()) return;

  Carry carry = P::identity();
  for (Index first = 0; first < problem.columns(); first += P::kItems * P::kLanes) {
    ScanValues<P> items[P::kItems];
#pragma unroll
    for (int i = 0; i < P::kItems; ++i) items[i] = load_steps(problem, row, first + i * P::kLanes);
    T running = P::identity();
#pragma unroll
    for (int i = 0; i < P::kItems; ++i) {
      running = scan_lanes<P>(items[i], running);
      store_steps(problem, row, first + i * P::kLanes, static_cast<T>(carry), items[i]);
    }
    carry = P::carry_on(carry, running);
  }
}

}  // namespace tenon::device
