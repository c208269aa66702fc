// implicit_mma.cuh with Hopper's tensor cores, which read a slot as it lies. Each warpgroup has 64 rows of the tile.
#pragma once

#include "kernels/device/ptx_sm90.cuh"
#include "kernels/device/wgmma.cuh"
#include "kernels/lidar/implicit_mma.cuh"

namespace tenon::device {

template <class P>
DEVICE void implicit_wgmma(const P& problem) {
  using Tiles = NeighbourTiles<P>;
  // One slot is being multiplied, and the one before it may still be.
  using Ring = CopyRing<P::kSlots, Tiles::kSlotBytes, P::kSlots - 2, publish_shared_writes>;
  static_assert(Tiles::kBands == 1 && P::kWarpsN == 1 && P::kWarpsM % 4 == 0);
  const u32 own_rows = __shfl_sync(~0U, threadIdx.x / 128, 0) * 64 * P::kRowBytes;

  implicit_product(problem, [&](const auto& /*copier*/, int any_steps, auto fill, auto& sums) {
    const Ring ring{shared_address(dynamic_shared()), __shfl_sync(~0U, any_steps, 0)};
    const auto begin = [&](u32 slot, int) { fill(slot); };
    ring.start(begin);
    pin(sums[0].sum);
#pragma unroll 1
    for (int step = 0; step < ring.steps; ++step) {
      ring.take(
          step, u32(step) % P::kSlots, begin, [] {},
          [&](int offset, auto refill) {
            const u32 slot = ring.base + offset;
            wgmma_begin();
#pragma unroll
            for (int k = 0; k < Tiles::kChunks; k += 2)
              wgmma<typename P::Operand, false>(sums[0].sum, operand_at<P::kRowBytes>(slot + own_rows) + k,
                                                operand_at<P::kRowBytes>(slot + Tiles::kABytes) + k);
            wgmma_close_group();
            refill();
          });
      wgmma_wait<1>();
    }
    wgmma_wait<0>();
    pin(sums[0].sum);
  });
}

}  // namespace tenon::device
