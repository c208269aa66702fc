// y[batch, row, column] = epilogue(bias + sum over tap and k of a[batch, row, tap, k] * b[batch, column, tap, k]) on
// Hopper: convolution as an implicit matrix product, and matrix products.
//
// Both operands have k innermost (with kTurnedB, B has its columns), and strides that are multiples of 16 bytes. They
// arrive through tma_ring.cuh, and each of kConsumers warpgroups multiplies its own rows of the tile. With
// kTakesTurns two warpgroups have whole tiles instead, and one multiplies while the other is in its epilogue.
//
// With kStaged the output leaves through shared memory by TMA, in slabs 128 bytes wide, and with kStagedSide one side
// input arrives the same way. Otherwise threads load and store for themselves, through any view.
#pragma once

#include "kernels/device/product_tail.cuh"
#include "kernels/device/split_depth.cuh"
#include "kernels/device/wgmma_loop.cuh"

namespace tenon::device {

template <class P>
struct WgmmaGemm {
  using Index = typename P::Index;
  using Out = typename P::Out;
  using Sums = Fragment<P, P::kTileColumns>;
  using Loop = WgmmaLoop<P>;

  static constexpr int kGroupRows = Loop::kGroupRows, kBands = Loop::kBands;
  static constexpr int kSlabColumns = 128 / sizeof(Out), kSlabBytes = kGroupRows * 128;
  static constexpr int kSlabs = P::kStaged ? P::kTileColumns / kSlabColumns : 0;
  static_assert(!P::kStaged || P::kTileColumns % kSlabColumns == 0);
  // With kSplit, the blocks of a cluster take turns to own a warp's rows, and the others send their sums to that one.
  static constexpr int kOwnedWarps = divide_up(4 * P::kConsumers, P::kSplit);
  static constexpr int kBytesForOwner = (P::kSplit - 1) * kBands * 16 * P::kTileColumns * 4;
  using Ring = TmaRing<P, P::kConsumers * kSlabs * kSlabBytes, kOwnedWarps * kBytesForOwner>;
  static constexpr int kPartials = Ring::kRingEnd;

  const P& problem;
  char* const shared;
  const Ring feed{problem, shared};
  const u32 base = feed.base;
  const int owner = threadIdx.x / 32 % P::kSplit, owned_warp = threadIdx.x / 32 / P::kSplit;
  const bool owns = owner == feed.slice;

  DEVICE void gather_slices(Sums (&sums)[kBands]) const {
    using Split = SplitDepth<Sums, kBands, P::kSplit, 32>;
    const u32 arrived = base + Ring::kSideArrived + 8 * owned_warp;
    const u32 own = kPartials + owned_warp * kBytesForOwner + threadIdx.x % 32 * 16;
    if (owns) {
      if (threadIdx.x % 32 == 0) barrier_expect(arrived, kBytesForOwner);
      barrier_wait(arrived, 0);  // Every slice's sums of these rows have arrived.
      Split::receive(sums, reinterpret_cast<const typename Split::Quad*>(shared + own));
    } else {
      Split::send(sums, feed.slice + (feed.slice < owner), [&](int place, const auto* four) {
        const auto word = [&](int i) { return __builtin_bit_cast(u32, four[i]); };
        send_to_block(owner, base + own + place * 16, {word(0), word(1), word(2), word(3)}, arrived);
      });
    }
  }

  static DEVICE int row_in_group(int band) { return band * 64 + threadIdx.x % 128 / 32 * 16; }
  DEVICE Corner<Index> corner(const typename P::At& at, int band) const {
    return {at.batch, at.row + row_in_group(band), at.column, problem.rows()};
  }

  DEVICE void request_side(const typename P::At& at, int group) const {
    wait_for_store_reads();
    const u32 arrived = base + Ring::kSideArrived + 8 * group;
    barrier_expect(arrived, kSlabs * kSlabBytes);
#pragma unroll
    for (int i = 0; i < kSlabs; ++i)
      problem.load_side(base + (group * kSlabs + i) * kSlabBytes, arrived,
                        {at.batch, at.row, at.column + i * kSlabColumns});
  }

  /// Calls `keep(band, half, piece, values)` with each finished piece.
  template <class Keep>
  DEVICE void store_staged(const Sums (&sums)[kBands], const typename P::At& at, int group, int round,
                           Keep keep) const {
    const bool leader = threadIdx.x % 128 == 0;
    if constexpr (P::kStagedSide) {
      barrier_wait(base + Ring::kSideArrived + 8 * group, round & 1);
    } else if (round > 0) {
      if (leader) wait_for_store_reads();
      warpgroup_sync(group);  // The previous tile has left the slabs.
    }
#pragma unroll
    for (int band = 0; band < kBands; ++band)
#pragma unroll
      for (int i = 0; i < 2 * Sums::kPieces; ++i) {
        const int half = i % 2, piece = i / 2;
        const u32 row = row_in_group(band) + Sums::row_of(half);
        const u32 byte = Sums::column_of(piece * P::kLanes) * sizeof(Out);
        auto& cell = *reinterpret_cast<Packed<Out, P::kLanes>*>(shared + (group * kSlabs + byte / 128) * kSlabBytes +
                                                                row * 128 + (byte % 128 ^ row % 8 * 16));
        const auto position = Sums::position(problem, corner(at, band), half, piece);
        auto sides = problem.load_sides(position);
        if constexpr (P::kStagedSide) sides.staged = reinterpret_cast<const decltype(sides.staged)&>(cell);
        const auto values = problem.finish(position, sides, sums[band].result(half, piece),
                                           Sums::is_inside(problem, corner(at, band), half, piece));
        if constexpr (P::kStores) cell = values;
        keep(band, half, piece, values);
      }
    publish_shared_writes();
    warpgroup_sync(group);  // The slabs are written, and their side input is read.
    if constexpr (P::kStores) {
      if (!leader) return;
#pragma unroll
      for (int i = 0; i < kSlabs; ++i)
        problem.store_slab(base + (group * kSlabs + i) * kSlabBytes, {at.batch, at.row, at.column + i * kSlabColumns});
      close_store_group();
    }
  }

  /// `end_tile(sums, tail, at, round)` takes each tile's sums through the epilogue.
  template <class EndTile>
  DEVICE void consume(int group, EndTile end_tile) const {
    RingPosition<P::kSlots> ring;
    int round = 0;
    for (Index index = Loop::first_tile(group); index < problem.tiles(); index += Loop::tile_stride(), ++round) {
      auto at = problem.tile(index);
      at.row += Loop::first_row(group);
      Sums sums[kBands];
#pragma unroll
      for (Sums& band : sums) {
        if (owns)
          band.start(problem, at.batch, at.column);
        else
          band.clear();
      }
      if (round == 0 && threadIdx.x < 32) Sums::prefetch_scales(problem, at.batch, at.column);
      if (round == 0) wait_for_dependencies();
      if constexpr (P::kStagedSide) {
        if (threadIdx.x % 128 == 0) request_side(at, group);
        __syncwarp();
      }
      const auto corner_of = [&](int band) { return corner(at, band); };
      ProductTail<Sums, kBands, P::kEarlySides> tail;
      if (owns) tail.load_sides(problem, corner_of);

      Loop::multiply(feed, sums, ring, group, index);
      if constexpr (P::kSplit > 1) {
        gather_slices(sums);
        if (!owns) return;
      }
      end_tile(sums, tail, at, round);
      if constexpr (P::kSplit > 1) break;
    }
    if (P::kStaged && threadIdx.x % 128 == 0) wait_for_store_reads();
  }
};

template <class P>
DEVICE void gemm_wgmma(const P& problem) {
  extern __shared__ __align__(1024) char shared[];
  const WgmmaGemm<P> gemm{problem, shared};
  gemm.feed.run([&](int group) {
    gemm.consume(group, [&](auto& sums, const auto& tail, const typename P::At& at, int round) {
      if constexpr (P::kStaged) {
        WgmmaGemm<P>::Sums::scale(sums, problem, at.batch, at.column);
        gemm.store_staged(sums, at, group, round, [](auto...) {});
      } else {
        tail.store(problem, sums, [&](int band) { return gemm.corner(at, band); });
      }
    });
  });
}

}  // namespace tenon::device
