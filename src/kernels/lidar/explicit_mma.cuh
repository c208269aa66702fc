// Sparse convolution as gather, matrix product and scatter on mma.sync, from sm_75 on. neighbour_tiles.cuh has the
// layouts.
//
// For each tap, a block packs the (input, output) pairs of its own rows together. A slot gathers up to kTileRows of
// one tap's inputs, so the tensor cores multiply hardly any zeros, and its products are added to the outputs' totals in
// shared memory. A tap names an output at most once and a barrier parts the slots, so the order of a sum is fixed.
#pragma once

#include "kernels/lidar/neighbour_tiles.cuh"

namespace tenon::device {

/// Walks the slots: by tap, then by kTileRows of its pairs, then along the channels.
template <class P>
struct PairCursor {
  static constexpr int kSlices = divide_up(NeighbourTiles<P>::kChunksPerTap, NeighbourTiles<P>::kChunks);
  const i32* counts;
  int tap = 0;
  int first = -P::kTileRows;
  int slice = kSlices - 1;

  /// There must be another slot. Gives its number of pairs.
  DEVICE int advance() {
    if (++slice == kSlices) {
      slice = 0;
      for (first += P::kTileRows; first >= counts[tap]; first = 0) ++tap;
    }
    return lesser(counts[tap] - first, P::kTileRows);
  }
};

/// Moves the neighbours in a row of the table to its front, with their places in `targets`. A whole warp calls it.
template <int kLength>
DEVICE int pack_pairs(i32* sources, u8* targets) {
  const int lane = threadIdx.x % 32;
  int count = 0;
#pragma unroll
  for (int first = 0; first < kLength; first += 32) {
    // Every lane has read before the vote, and writes no further on than it read.
    const i32 source = sources[first + lane];
    const u32 votes = __ballot_sync(~0U, source >= 0);
    const int place = count + __popc(votes & ((1U << lane) - 1));
    __syncwarp();
    if (source >= 0) sources[place] = source, targets[place] = first + lane;
    count += __popc(votes);
  }
  return count;
}

template <class P>
DEVICE void explicit_mma(const P& problem) {
  using Tiles = NeighbourTiles<P>;
  using Sums = typename Tiles::Sums;
  // A thread's two adjacent sums. Totals keep the tensor cores' order of columns, and a padding spreads their banks.
  using Two = Packed<typename Sums::Sum, 2>;
  constexpr int kPitch = P::kTileColumns / 2 + 4, kTwos = Tiles::kWarpColumns / 8;
  static_assert(P::kOwnRows <= 256 && P::kOwnRows % (16 * P::kWarpsM) == 0);
  Two* const totals = reinterpret_cast<Two*>(dynamic_shared() + Tiles::kTableEnd);
  i32* const counts = reinterpret_cast<i32*>(totals + P::kOwnRows * kPitch);  // By tap.
  u8* const targets = reinterpret_cast<u8*>(counts + P::kTaps);
  static_assert(Tiles::kTableEnd + 8 * P::kOwnRows * kPitch + P::kTaps * (4 + P::kOwnRows) <= P::kSharedBytes);
  const int warp = threadIdx.x / 32;
  const auto totals_of = [&](int row) { return totals + row * kPitch + Tiles::warp_column() / 2 + threadIdx.x % 4; };

  release_dependents();
  wait_for_dependencies();
  Tiles::for_each_tile(problem, [&](const typename P::At& corner, int live) {
    Tiles::load_table(problem, live, [&](int i) { return corner.row + i; });
    for (int i = threadIdx.x; i < P::kOwnRows * kPitch; i += P::kThreads) totals[i] = {};
    __syncthreads();  // The table is written.
    for (int tap = warp; tap < P::kTaps; tap += P::kThreads / 32) {
      const int count = pack_pairs<P::kOwnRows>(Tiles::neighbours_at(tap), targets + tap * P::kOwnRows);
      if (threadIdx.x % 32 == 0) counts[tap] = count;
    }
    __syncthreads();  // The pairs are packed.
    int steps = 0;
    for (int tap = 0; tap < P::kTaps; ++tap) steps += divide_up(counts[tap], P::kTileRows) * PairCursor<P>::kSlices;

    typename Tiles::Copier copier(problem, corner);
    PairCursor<P> ahead = {counts}, now = {counts};
    const auto gather = [&](u32 slot) {
      const int pairs = ahead.advance(), chunk = ahead.slice * Tiles::kChunks + threadIdx.x % Tiles::kChunks;
      copier.begin(slot, ahead.tap, chunk, Tiles::neighbours_at(ahead.tap) + ahead.first,
                   chunk < Tiles::kChunksPerTap ? pairs : 0);
    };
    const auto multiply_and_scatter = [&](u32 slot) {
      const int pairs = now.advance();
      if (Tiles::warp_row() >= pairs) return;
      Sums sums[Tiles::kBands];
#pragma unroll
      for (Sums& band : sums) band.clear();
      Tiles::multiply(sums, slot);
#pragma unroll
      for (int half = 0; half < 2 * Tiles::kBands; ++half) {
        const int pair = Tiles::warp_row() + half / 2 * 16 + Sums::row_of(half % 2);
        if (pair >= pairs) continue;
        Two* const total = totals_of(targets[now.tap * P::kOwnRows + now.first + pair]);
#pragma unroll
        for (int j = 0; j < kTwos; ++j) {
          const auto* const product = sums[half / 2].sum + 4 * j + half % 2 * 2;
          const Two before = total[4 * j];
          total[4 * j] = {{before.at[0] + product[0], before.at[1] + product[1]}};
        }
      }
    };
    Tiles::pipeline(copier, steps, gather, multiply_and_scatter);
    __syncthreads();  // The totals are complete.

    const typename P::Index column = corner.column + Tiles::warp_column();
    for (int row = warp % P::kWarpsM * 16; row < live; row += 16 * P::kWarpsM) {
      Sums band[1];
      band[0].start(problem, 0, column);
#pragma unroll
      for (int i = 0; i < 2 * kTwos; ++i) {
        const Two total = totals_of(row + Sums::row_of(i % 2))[i / 2 * 4];
        band[0].sum[2 * i] += total.at[0];
        band[0].sum[2 * i + 1] += total.at[1];
      }
      ProductTail<Sums, 1>().store(problem, band, [&](int) {
        return Corner<typename P::Index>{0, corner.row + row, column, corner.row + live};
      });
    }
  });
}

}  // namespace tenon::device
