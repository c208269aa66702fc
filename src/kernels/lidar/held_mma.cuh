// Sparse convolution of few channels on mma.sync, from sm_75 on. held_rows.cuh has the layouts. All the weights stay in
// shared memory, and each warp is a team that waits for no other.
#pragma once

#include "kernels/device/tile_copier.cuh"
#include "kernels/lidar/held_rows.cuh"

namespace tenon::device {

template <class P>
DEVICE void held_mma(const P& problem) {
  using Rows = HeldRows<P>;
  static_assert(P::kSlots == P::kSteps && P::kThreads == 32 * P::kTeams);
  const u32 weights = shared_address(dynamic_shared());
  const int lane = threadIdx.x % 32;

  release_dependents();
  for (int byte = 16 * threadIdx.x; byte < Rows::kTableStart; byte += 16 * P::kThreads) {
    ChunkCopy copy;
    copy.begin(weights + byte, problem.weights() + byte, 16);
    copy.end();
  }
  ChunkCopy::close_group();
  ChunkCopy::wait_for_groups<0>();
  __syncthreads();  // The weights have arrived.
  wait_for_dependencies();

  const auto multiply = [&](auto& sums, auto& operands, int step, auto refill) {
    refill();
#pragma unroll
    for (int slice = 0; slice < 4; ++slice) {
      const u32 columns =
          weights + step * Rows::kSlotBytes + chunk_offset<128>(lane / 16 * 8 + lane % 8, 2 * slice + lane / 8 % 2);
#pragma unroll
      for (int pair = 0; pair < P::kTileColumns / 16; ++pair) {
        u32 b[4];
        load_matrices(b, columns + 16 * pair * 128);
#pragma unroll
        for (int i = 0; i < 2 * P::kBands; ++i)
          mma<typename P::Operand>(sums[i / 2].sum + 4 * (2 * pair + i % 2), operands[i / 2][slice], b[i % 2 * 2],
                                   b[i % 2 * 2 + 1]);
      }
    }
  };
  const HeldShare<P> share(problem);
#pragma unroll 1
  for (int unit = threadIdx.x / 32; unit < share.units; unit += P::kTeams)
    Rows::make(problem, share.first + unit * share.kUnitRows, share.count, multiply);
}

}  // namespace tenon::device
