// A consumer's side of tma_ring.cuh: one tile's products, summed over the depth.
#pragma once

#include "kernels/device/tma_ring.cuh"
#include "kernels/device/wgmma.cuh"

namespace tenon::device {

/// The part of the tiles that one consumer warpgroup has: some rows of each, or with kTakesTurns every other one whole.
template <class P>
struct WgmmaLoop {
  using Index = typename P::Index;
  static constexpr int kGroupRows = P::kTileRows / (P::kTakesTurns ? 1 : P::kConsumers), kBands = kGroupRows / 64;
  static_assert(kGroupRows % 64 == 0);

  static DEVICE int first_row(int group) { return P::kTakesTurns ? 0 : group * kGroupRows; }
  static DEVICE Index first_tile(int group) {
    return blockIdx.x / P::kSplit + (P::kTakesTurns ? group * gridDim.x : 0);
  }
  static DEVICE Index tile_stride() { return (P::kTakesTurns ? 2 : 1) * gridDim.x; }

  /// Adds the products of tile `index` to `sums`, which has a `sum` for each band of 64 rows.
  template <class Ring, class Sums>
  static DEVICE void multiply(const Ring& feed, Sums (&sums)[kBands], RingPosition<P::kSlots>& ring, int group,
                              Index index) {
    if (P::kTakesTurns && index != feed.first_tile) {
      ring.skip(feed.problem.steps());
      wait_for_turn(group);  // The other group has seen all its slots arrive, so their phases cannot be mistaken.
    }
    u32 previous = 0;
#pragma unroll
    for (Sums& band : sums) pin(band.sum);
#pragma unroll 1
    for (int step = feed.first_step; step < feed.end_step; ++step, previous = ring.slot, ring.advance()) {
      barrier_wait(feed.base + Ring::kFull + 8 * ring.slot, ring.parity);
      const u64 a = operand_at<P::kRowBytes>(feed.block_at(ring.slot, 0) + first_row(group) * P::kRowBytes);
      const u32 b_tile = feed.block_at(ring.slot, 0) + Ring::kABytes;
      const u64 b = P::kTurnedB ? turned_operand_at(b_tile, 64 * P::kRowBytes) : operand_at<P::kRowBytes>(b_tile);
      wgmma_begin();
#pragma unroll
      for (int k = 0; k < P::kBlocksPerStep * P::kRowBytes; k += 32) {
        const int block = k / P::kRowBytes * Ring::kBlockBytes, within = k % P::kRowBytes;
#pragma unroll
        for (int band = 0; band < kBands; ++band)
          wgmma<typename P::Operand, P::kTurnedB>(sums[band].sum, a + (block + within + band * 64 * P::kRowBytes) / 16,
                                                  b + (block + within * (P::kTurnedB ? 64 : 1)) / 16);
      }
      wgmma_close_group();
      wgmma_wait<1>();
      if (step > feed.first_step) feed.release(previous);
    }
    if (P::kTakesTurns && index + gridDim.x < feed.problem.tiles()) give_turn_to(1 - group);
    wgmma_wait<0>();
#pragma unroll
    for (Sums& band : sums) pin(band.sum);
    feed.release(previous);
  }
};

}  // namespace tenon::device
