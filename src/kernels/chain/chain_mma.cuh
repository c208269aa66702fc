// The chain of chained_rows.cuh on mma.sync, from sm_75 on. A block makes one tile, of which each warp has 16 * kBands
// rows. The head is an implicit matrix product through copy_ring.cuh, and each slice's weights are one more step of
// that ring.
#pragma once

#include "kernels/chain/chained_rows.cuh"
#include "kernels/device/copy_ring.cuh"
#include "kernels/device/warp_product.cuh"

namespace tenon::device {

struct MmaCores {
  template <class Operand, class Sums, int kBands, int kCount>
  static DEVICE void add(Sums (&sums)[kBands], const u32 (&held)[kBands][kCount][4], u32 weights) {
    constexpr int kPairs = sizeof(Sums::sum) / 32;
#pragma unroll
    for (int i = 0; i < kCount * kPairs; ++i) {
      u32 b[4];
      load_matrices(b, weights + i * 512 + threadIdx.x % 32 * 16);
#pragma unroll
      for (int j = 0; j < 2 * kBands; ++j)
        mma<Operand>(sums[j / 2].sum + i % kPairs * 8 + j % 2 * 4, held[j / 2][i / kPairs], b[j % 2 * 2],
                     b[j % 2 * 2 + 1]);
    }
  }

  template <class Held>
  static DEVICE void end_reuse(const Held&) {}
};

/// Its copies end as they begin: a Turing has no registers here to carry them past the products.
template <class P, bool = (P::kHeadSlices > 0)>
struct HeadCopier {
  RowCopier<P> rows;
  ColumnCopier<P> columns;

  DEVICE HeadCopier(const P& problem, const typename P::At& tile) : rows(problem, tile), columns(problem, tile) {}
  DEVICE void copy_rows(u32 slot, int step) { rows.begin(slot, step), rows.end(); }
  DEVICE void copy_columns(u32 slot, int step) {
    columns.begin(slot + P::kTileRows * P::kRowBytes, step), columns.end();
  }
};

template <class P>
struct HeadCopier<P, false> {
  DEVICE HeadCopier(const P&, const typename P::At&) {}
  DEVICE void copy_rows(u32, int) {}
  DEVICE void copy_columns(u32, int) {}
};

template <class P, class Sums, class Refill>
DEVICE void add_head_step(Sums (&sums)[P::kBands], u32 slot, Refill refill) {
#pragma unroll
  for (int slice = 0; slice < P::kRowBytes / 32; ++slice) {
    const WarpProduct<P, P::kBands, P::kTileColumns> product(slot, slot + P::kTileRows * P::kRowBytes,
                                                             threadIdx.x / 32 * 16 * P::kBands, 0, 2 * slice);
    if (slice == 0) refill();
    product.add_to(sums);
  }
}

template <class P>
DEVICE void chain_mma(const P& problem) {
  using Index = typename P::Index;
  release_dependents();
  const auto tile = problem.tile(blockIdx.x);
  const int head_steps = problem.steps();
  const CopyRing<P::kSlots, P::kSlotBytes> ring{shared_address(dynamic_shared()), head_steps + P::kSlices};
  HeadCopier<P> head(problem, tile);
  const auto copy_slice = [&](u32 slot, int step) {
    const u8* const from = problem.slice_weights() + (blockIdx.y * P::kSlices + step - head_steps) * P::kSliceBytes;
#pragma unroll
    for (int first = 0; first < P::kSliceBytes; first += 16 * P::kThreads) {
      const int byte = first + 16 * threadIdx.x;
      if (first + 16 * P::kThreads > P::kSliceBytes && byte >= P::kSliceBytes) break;
      ChunkCopy copy;
      copy.begin(slot + byte, from + byte, 16), copy.end();
    }
  };
  const auto copy_weights = [&](u32 slot, int step) {
    step < head_steps ? head.copy_columns(slot, step) : copy_slice(slot, step);
  };
  const auto copy_rows = [&](u32 slot, int step) {
    if (step < head_steps) head.copy_rows(slot, step);
  };
  ring.preload(copy_weights);
  wait_for_dependencies();
  ring.start(copy_rows);

  int slot = 0;
  const auto take = [&](int step, auto copy, auto use) {
    ring.take(step, slot, copy, do_nothing, [&](int offset, auto refill) { use(ring.base + offset, refill); });
    slot = slot + 1 == P::kSlots ? 0 : slot + 1;
  };
  const auto corner = [&](int band) {
    return Corner<Index>{0, tile.row + Index(threadIdx.x / 32 * P::kBands + band) * 16, 0, problem.middle().rows()};
  };
  const auto add_head = [&](auto& sums) {
    for (int step = 0; step < head_steps; ++step)
      take(
          step, [&](u32 to, int later) { copy_rows(to, later), copy_weights(to, later); },
          [&](u32 address, auto refill) { add_head_step<P>(sums, address, refill); });
  };
  const ChainedRows<P, P::kBands, MmaCores> rows{problem, ChainTerms<P>::where_packed(problem)};
  rows.make(corner, add_head, [&](int slice, auto use) {
    take(head_steps + slice, copy_slice, [&](u32 address, auto refill) { refill(), use(address); });
  });
}

}  // namespace tenon::device
