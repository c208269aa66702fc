// implicit_mma.cuh with Hopper's tensor cores, which read a stage as it lies. Each warpgroup has 64 rows of the tile.
#pragma once

#include "kernels/device/ptx_sm90.cuh"
#include "kernels/device/wgmma.cuh"
#include "kernels/lidar/implicit_mma.cuh"

namespace tenon::device {

template <class P>
DEVICE void implicit_wgmma(const P& problem) {
  using Tiles = NeighbourTiles<P>;
  // One stage is being multiplied, and the one before it may still be.
  constexpr int kAhead = P::kStages - 2;
  static_assert(Tiles::kBands == 1 && P::kWarpsN == 1 && P::kWarpsM % 4 == 0 && kAhead >= 1);
  const u32 ring = shared_address(dynamic_shared());
  const u32 own_rows = __shfl_sync(~0U, threadIdx.x / 128, 0) * 64 * P::kRowBytes;

  implicit_product(problem, [&](const auto& /*copier*/, int any_steps, auto fill, auto& sums) {
    const int steps = __shfl_sync(~0U, any_steps, 0);
#pragma unroll
    for (int step = 0; step < kAhead; ++step) {
      if (step < steps) fill(ring + step * Tiles::kStageBytes);
      ChunkCopy::close_group();
    }
    pin(sums[0].sum);
#pragma unroll 1
    for (int step = 0; step < steps; ++step) {
      ChunkCopy::wait_for_groups<kAhead - 1>();
      publish_shared_writes();
      __syncthreads();  // This stage has arrived, and every warp has finished with the one two back, which is refilled.
      const u32 stage = ring + u32(step) % P::kStages * Tiles::kStageBytes;
      wgmma_begin();
#pragma unroll
      for (int k = 0; k < Tiles::kChunks; k += 2)
        wgmma<typename P::Operand, false>(sums[0].sum, operand_at<P::kRowBytes>(stage + own_rows) + k,
                                          operand_at<P::kRowBytes>(stage + Tiles::kABytes) + k);
      wgmma_close_group();
      if (step + kAhead < steps) fill(ring + u32(step + kAhead) % P::kStages * Tiles::kStageBytes);
      ChunkCopy::close_group();
      wgmma_wait<1>();
    }
    wgmma_wait<0>();
    pin(sums[0].sum);
  });
}

}  // namespace tenon::device
