// What the two tensor-core forms of sparse convolution share.
//
// x has its channels innermost, with every row starting on 16 bytes, and the weights are [column, tap, channels] with
// the channels padded to whole 16-byte chunks. A block makes kOwnRows by kTileColumns of y at a time, and strides over
// the rows below the count. Its shared memory holds a ring of kSlots slots, each kRowBytes deep, with kTileRows
// gathered rows and the weights; then the table of its rows' neighbours; then what the form itself needs.
#pragma once

#include "kernels/device/copy_ring.cuh"
#include "kernels/device/product_tail.cuh"
#include "kernels/device/warp_product.cuh"

namespace tenon::device {

template <class P>
struct NeighbourTiles {
  using Index = typename P::Index;
  using Operand = typename P::Operand;
  static constexpr int kWarpRows = P::kTileRows / P::kWarpsM, kWarpColumns = P::kTileColumns / P::kWarpsN;
  static constexpr int kBands = kWarpRows / 16;
  static constexpr int kChunks = P::kRowBytes / 16, kPerChunk = 16 / sizeof(Operand);
  static constexpr int kChunksPerTap = divide_up(P::kDepth, kPerChunk);
  static constexpr int kABytes = P::kTileRows * P::kRowBytes, kSlotBytes = kABytes + P::kTileColumns * P::kRowBytes;
  /// The padding puts one row's taps in different banks.
  static constexpr int kTablePitch = P::kOwnRows + 4;
  static constexpr int kTableStart = P::kSlots * kSlotBytes, kTableEnd = kTableStart + 4 * P::kTaps * kTablePitch;
  static_assert(kWarpRows % 16 == 0 && kWarpColumns % 16 == 0 && kChunks >= 2 && P::kSlots >= 2);
  static_assert(P::kThreads == 32 * P::kWarpsM * P::kWarpsN && P::kOwnRows % 32 == 0);
  using Sums = Fragment<P, kWarpColumns>;

  static DEVICE int warp_row() { return threadIdx.x / 32 % P::kWarpsM * kWarpRows; }
  static DEVICE int warp_column() { return threadIdx.x / 32 / P::kWarpsM * kWarpColumns; }
  static DEVICE i32* neighbours_at(int tap) {
    return reinterpret_cast<i32*>(dynamic_shared() + kTableStart) + tap * kTablePitch;
  }

  /// Calls `body(corner, live)` for each of the block's tiles, of which the first `live` rows are below the count.
  template <class Body>
  static DEVICE void for_each_tile(const P& problem, Body body) {
    const Index across = divide_up(problem.columns(), P::kTileColumns), count = problem.live_rows();
    for (Index tile = blockIdx.x; tile / across * P::kOwnRows < count; tile += gridDim.x) {
      const typename P::At corner = {0, tile / across * P::kOwnRows, tile % across * P::kTileColumns};
      body(corner, static_cast<int>(lesser<Index>(count - corner.row, P::kOwnRows)));
      __syncthreads();  // Every warp has finished with the tile's shared memory.
    }
  }

  /// Fills the table from the rows `row_of(i)`, with -1 where a tap names no row of x and from `live` on.
  template <class RowOf>
  static DEVICE void load_table(const P& problem, int live, RowOf row_of) {
    constexpr int kFours = divide_up(P::kTaps, 4), kPasses = divide_up(kFours * P::kOwnRows, P::kThreads);
    constexpr int kTogether = lesser(kPasses, 7);
    for (int first = 0; first < kPasses; first += kTogether) {
      decltype(problem.neighbours(0, 0)) fours[kTogether];
#pragma unroll
      for (int i = 0; i < kTogether; ++i) {
        const int item = (first + i) * P::kThreads + threadIdx.x;
        fours[i] = problem.neighbours(row_of(lesser(item / kFours, live - 1)), item % kFours * 4);
      }
#pragma unroll
      for (int i = 0; i < 4 * kTogether; ++i) {
        const int item = (first + i / 4) * P::kThreads + threadIdx.x, row = item / kFours,
                  tap = item % kFours * 4 + i % 4;
        const i32 source = fours[i / 4].get(i % 4);
        if (row < P::kOwnRows && tap < P::kTaps)
          neighbours_at(tap)[row] = row < live && source < problem.sources() ? source : -1;
      }
    }
  }

  /// A thread's share of the copies into a slot.
  struct Copier {
    TileCopier<P, P::kTileRows> a;
    ColumnCopier<P> b;

    DEVICE Copier(const P& problem, const typename P::At& corner) : b(problem, corner) {}

    /// This thread's chunk of the slot is chunk `chunk` of `tap`, for the first `count` of `sources`; the other rows,
    /// and with no count the weights too, are zeros.
    DEVICE void begin(u32 slot, int tap, int chunk, const i32* sources, int count) {
      const int bytes = P::kDepth % kPerChunk == 0 ? 16 : a.bytes_within(P::kDepth - chunk * kPerChunk);
#pragma unroll
      for (int pass = 0; pass < a.kPasses; ++pass) {
        const i32 source = a.row_of(pass) < count ? sources[a.row_of(pass)] : -1;
        const Index offset = source >= 0 ? b.problem.row_offset(source) + chunk * kPerChunk : 0;
        a.begin_pass(slot, pass, b.problem.a() + offset, source >= 0 ? bytes : 0);
      }
      const Index k = count > 0 ? (tap * kChunksPerTap + chunk) * kPerChunk : 0;
#pragma unroll
      for (int pass = 0; pass < b.kPasses; ++pass)
        b.begin_pass(slot + kABytes, pass, b.problem.b() + b.offsets[pass] + k, count > 0 ? 16 : 0);
    }
    DEVICE void end() const { a.end(), b.end(); }
  };

  /// Adds the warp's part of a slot's product to its sums.
  static DEVICE void multiply(Sums (&sums)[kBands], u32 slot) {
#pragma unroll
    for (int chunk = 0; chunk < kChunks; chunk += 2)
      WarpProduct<P, kBands, kWarpColumns>(slot, slot + kABytes, warp_row(), warp_column(), chunk).add_to(sums);
  }

  /// Runs the ring. `fill(slot)` begins the next slot's copies, and `use(slot)` takes one that has arrived.
  template <class Fill, class Use>
  static DEVICE void pipeline(const Copier& copier, int steps, Fill fill, Use use) {
    const CopyRing<P::kSlots, kSlotBytes> ring{shared_address(dynamic_shared()), steps};
    ring.start([&](u32 slot, int) { fill(slot), copier.end(); });
    ring.run([&](u32 slot, int) { fill(slot); }, [&] { copier.end(); },
             [&](int offset, auto refill) { refill(), use(ring.base + offset); });
  }
};

}  // namespace tenon::device
