// The product of gemm_wgmma.cuh for weights that have two zeros in every four, laid out as two_four_fragment.cuh says.
// Each of kConsumers warpgroups multiplies its own columns of the tile.
#pragma once

#include "kernels/device/tma_ring.cuh"
#include "kernels/device/wgmma.cuh"
#include "kernels/product/two_four_fragment.cuh"

namespace tenon::device {

template <class P>
DEVICE void two_four_wgmma(const P& problem) {
  using Ring = TmaRing<P, 0, 0, true>;
  using Sums = TwoFourFragment<P, P::kTileRows>;
  static_assert(P::kRowBytes == 128 && P::kBlocksPerStep == 1 && P::kTileColumns == 64 * P::kBands * P::kConsumers);
  extern __shared__ __align__(1024) char shared[];
  const Ring feed{problem, shared};
  feed.run([&](int group) {
    const int warp = group * 4 + threadIdx.x / 32 % 4;
    RingPosition<P::kSlots> ring;
    wait_for_dependencies();
    for (typename P::Index index = feed.first_tile; index < problem.tiles(); index += gridDim.x) {
      Sums sums;
#pragma unroll 1
      for (int step = 0; step < problem.steps(); ++step, ring.advance()) {
        barrier_wait(feed.base + Ring::kFull + 8 * ring.slot, ring.parity);
        const u32 block = feed.block_at(ring.slot, 0);
        const u64 rows = operand_at<128>(block),
                  lines = operand_at<64>(block + Ring::kABytes + group * P::kBands * 4096);
        typename Sums::Places places[P::kBands];
#pragma unroll
        for (int band = 0; band < P::kBands; ++band) {
          places[band] = Sums::load_places(shared + ring.slot * Ring::kSlotBytes + Ring::kABytes, warp, band);
          pin(sums.sum[band]);
        }
        wgmma_begin();
#pragma unroll
        for (int band = 0; band < P::kBands; ++band)
          wgmma_two_four<typename P::Operand, 0>(sums.sum[band], lines + band * 256, rows, places[band].at[0]);
#pragma unroll
        for (int band = 0; band < P::kBands; ++band)
          wgmma_two_four<typename P::Operand, 2 - Sums::kWords>(sums.sum[band], lines + band * 256 + 2, rows + 4,
                                                                places[band].at[Sums::kWords - 1]);
        wgmma_close_group();
        // The instructions read the places from registers as they run, so the next step's cannot be loaded sooner.
        wgmma_wait<0>();
#pragma unroll
        for (int band = 0; band < P::kBands; ++band) pin(sums.sum[band]);
        feed.release(ring.slot);
      }
      sums.store(problem, problem.tile(index), warp);
    }
  });
}

}  // namespace tenon::device
