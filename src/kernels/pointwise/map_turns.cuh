// The map of map.cuh, where a thread makes kTurns vectors. All loads come before any store, so the compiler does once
// what the vectors have in common: in a column, the loads of each channel's scale and shift; in a row, the positions
// and the weights of an interpolation.
#pragma once

#include "kernels/device/common.cuh"

namespace tenon::device {

template <class P>
DEVICE void map_turns(const P& problem) {
  release_dependents();
  const typename P::Index thread = block_in_order(problem) * P::kThreads + threadIdx.x;
  wait_for_dependencies();
  if (thread >= problem.count()) return;
  const typename P::At first = problem.position(thread);
  // A turn past the last row does that one again.
  const auto position = [&](int turn) -> typename P::At {
    return {first.batch, P::kInRow ? first.row : lesser(first.row + turn * problem.step(), problem.rows() - 1),
            P::kInRow ? first.column + turn * problem.step() : first.column};
  };
  typename P::Sides sides[P::kTurns];
  Packed<typename P::Out, P::kLanes> values[P::kTurns];
#pragma unroll
  for (int turn = 0; turn < P::kTurns; ++turn) sides[turn] = problem.load_sides(position(turn));
#pragma unroll
  for (int turn = 0; turn < P::kTurns; ++turn) values[turn] = problem.finish(position(turn), sides[turn], {});
#pragma unroll
  for (int turn = 0; turn < P::kTurns; ++turn)
    if (P::kInRow || first.row + turn * problem.step() < problem.rows()) problem.store(position(turn), values[turn]);
}

}  // namespace tenon::device
