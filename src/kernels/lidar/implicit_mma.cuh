// Sparse convolution as an implicit matrix product on mma.sync, from sm_75 on. neighbour_tiles.cuh has the layouts.
//
// A tile takes its rows from the order, so they tend to lack the same taps. Its depth is the channels of the taps that
// any of them has, end to end, so that a slot holds several taps if channels are few. A missing neighbour is a row of
// zeros, which costs no traffic. The sums stay in registers.
#pragma once

#include "kernels/lidar/neighbour_tiles.cuh"

namespace tenon::device {

/// The problem's epilogue, for rows that are numbered within a tile.
template <class P>
struct Reordered {
  using At = typename P::At;
  const P& problem;
  const i32* tile_rows;

  DEVICE At moved(const At& at) const { return {at.batch, tile_rows[at.row], at.column}; }
  DEVICE auto columns() const { return problem.columns(); }
  DEVICE auto bias(typename P::Index batch) const { return problem.bias(batch); }
  DEVICE auto load_sides(const At& at) const { return problem.load_sides(moved(at)); }
  template <class Result>
  DEVICE auto finish(const At& at, const typename P::Sides& sides, const Result& result, bool real) const {
    return problem.finish(moved(at), sides, result, real);
  }
  template <class Values>
  DEVICE void store(const At& at, const Values& values) const {
    problem.store(moved(at), values);
  }
};

/// `multiply(copier, steps, fill, sums)` runs a tile's ring, in which `fill(slot)` begins the next slot's copies.
template <class P, class Multiply>
DEVICE void implicit_product(const P& problem, Multiply multiply) {
  using Index = typename P::Index;
  using Tiles = NeighbourTiles<P>;
  static_assert(P::kOwnRows == P::kTileRows);
  i32* const rows = reinterpret_cast<i32*>(dynamic_shared() + Tiles::kTableEnd);
  i32* const is_present = rows + P::kTileRows;  // By tap.
  i32* const taps = is_present + P::kTaps;      // Those that are present, and at [kTaps] their number.
  static_assert(Tiles::kTableEnd + 4 * (P::kTileRows + 2 * P::kTaps + 1) <= P::kSharedBytes);
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;

  release_dependents();
  wait_for_dependencies();
  Tiles::for_each_tile(problem, [&](const typename P::At& corner, int live) {
    for (int i = threadIdx.x; i < live; i += P::kThreads)
      rows[i] = lesser<Index>(greater<Index>(problem.order(corner.row + i), 0), problem.rows() - 1);
    const Index column = corner.column + Tiles::warp_column();
    typename Tiles::Sums sums[Tiles::kBands];
#pragma unroll
    for (auto& band : sums) band.start(problem, 0, column);
    __syncthreads();  // The rows are written.
    Tiles::load_table(problem, live, [&](int i) { return rows[i]; });
    __syncthreads();  // The table is written.
    for (int tap = warp; tap < P::kTaps; tap += P::kThreads / 32) {
      bool any = false;
#pragma unroll
      for (int first = 0; first < P::kTileRows; first += 32) any |= Tiles::neighbours_at(tap)[first + lane] >= 0;
      const u32 votes = __ballot_sync(~0U, any);
      if (lane == 0) is_present[tap] = votes != 0;
    }
    __syncthreads();  // Every tap has been looked at.
    if (warp == 0) {
      int count = 0;
      for (int first = 0; first < P::kTaps; first += 32) {
        const bool present = first + lane < P::kTaps && is_present[first + lane] != 0;
        const u32 votes = __ballot_sync(~0U, present);
        if (present) taps[count + __popc(votes & ((1U << lane) - 1))] = first + lane;
        count += __popc(votes);
      }
      if (lane == 0) taps[P::kTaps] = count;
    }
    __syncthreads();  // The taps are listed.

    const int chunks = taps[P::kTaps] * Tiles::kChunksPerTap;
    typename Tiles::Copier copier(problem, corner);
    u32 next = threadIdx.x % Tiles::kChunks;
    const auto fill = [&](u32 slot) {
      const int tap = next < chunks ? taps[next / Tiles::kChunksPerTap] : 0;
      copier.begin(slot, tap, next % Tiles::kChunksPerTap, Tiles::neighbours_at(tap), next < chunks ? P::kTileRows : 0);
      next += Tiles::kChunks;
    };
    multiply(copier, divide_up(chunks, Tiles::kChunks), fill, sums);

    ProductTail<typename Tiles::Sums, Tiles::kBands>().store(Reordered<P>{problem, rows}, sums, [&](int band) {
      return Corner<Index>{0, Tiles::warp_row() + 16 * band, column, live};
    });
  });
}

template <class P>
DEVICE void implicit_mma(const P& problem) {
  using Tiles = NeighbourTiles<P>;
  implicit_product(problem, [](const auto& copier, int steps, auto fill, auto& sums) {
    Tiles::pipeline(copier, steps, fill, [&](u32 slot) { Tiles::multiply(sums, slot); });
  });
}

}  // namespace tenon::device
