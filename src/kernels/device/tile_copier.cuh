// How the threads of the mma.sync kernels bring operands into shared memory, in 16-byte chunks.
#pragma once

#include "kernels/device/fragment.cuh"
#include "kernels/device/ptx_sm75.cuh"

namespace tenon::device {

/// The byte offset of a chunk in a tile, swizzled so that eight rows of one chunk fall in different banks.
template <int kRowBytes>
DEVICE u32 chunk_offset(u32 row, u32 chunk) {
  constexpr int kChunks = kRowBytes / 16;
  return row * kRowBytes + (chunk ^ row / greater(1, 8 / kChunks) % lesser(kChunks, 8)) * 16;
}

/// One of `count` parts of a step's copies, for a kernel that spreads them between its products.
struct CopyPart {
  int index = 0, count = 1;
  DEVICE bool has(int pass) const { return pass % count == index; }
};

/// A thread's share of the copies into a tile of kRows: one chunk in every kRowsPerPass-th row.
template <class P, int kRows>
struct TileCopier {
  using Index = typename P::Index;
  static constexpr int kChunks = P::kRowBytes / 16;
  static constexpr int kSize = sizeof(typename P::Operand);
  static constexpr int kRowsPerPass = P::kThreads / kChunks;
  static constexpr int kPasses = divide_up(kRows, kRowsPerPass);

  ChunkCopy copies[kPasses];

  static DEVICE int row_of(int pass) { return threadIdx.x / kChunks + pass * kRowsPerPass; }
  static DEVICE bool within(int pass) { return kRows % kRowsPerPass == 0 || row_of(pass) < kRows; }
  static DEVICE int bytes_within(Index elements) {
    return lesser<Index>(greater<Index>(elements, 0), 16 / kSize) * kSize;
  }
  DEVICE void begin_pass(u32 tile, int pass, const void* from, int bytes) {
    if (within(pass))
      copies[pass].begin(tile + chunk_offset<P::kRowBytes>(row_of(pass), threadIdx.x % kChunks), from, bytes);
  }
  DEVICE void end() const {
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass)
      if (within(pass)) copies[pass].end();
  }
};

/// Copies A. Rows past the edge repeat the last one; their sums are never stored.
template <class P>
struct RowCopier : TileCopier<P, P::kTileRows> {
  using Base = TileCopier<P, P::kTileRows>;
  const P& problem;
  typename P::Spot origins[Base::kPasses];

  DEVICE RowCopier(const P& problem, const typename P::At& tile) : problem(problem) {
#pragma unroll
    for (int pass = 0; pass < Base::kPasses; ++pass)
      origins[pass] = problem.origin(tile.batch, lesser(tile.row + Base::row_of(pass), problem.rows() - 1));
  }

  DEVICE void begin(u32 tile, int step, CopyPart part = {}) {
    const u32 chunk = step * Base::kChunks + threadIdx.x % Base::kChunks;
    const u32 per_tap = divide_up(problem.depth(), 16 / Base::kSize);
    const int tap_index = P::kTaps == 1 ? 0 : chunk / per_tap;
    const typename P::Index k = (chunk - tap_index * per_tap) * (16 / Base::kSize);
    const int bytes = P::kWholeSteps ? 16 : tap_index < P::kTaps ? Base::bytes_within(problem.depth() - k) : 0;
    const auto tap = problem.tap(tap_index);
#pragma unroll
    for (int pass = 0; pass < Base::kPasses; ++pass) {
      // A copy of no bytes never uses its address.
      if (part.has(pass))
        this->begin_pass(tile, pass, problem.a() + (origins[pass].offset + (tap.offset + k)),
                         problem.inside(origins[pass], tap) ? bytes : 0);
    }
  }
};

/// Copies B, likewise, with its columns shuffled.
template <class P>
struct ColumnCopier : TileCopier<P, P::kTileColumns> {
  using Base = TileCopier<P, P::kTileColumns>;
  const P& problem;
  typename P::Index offsets[Base::kPasses];

  DEVICE ColumnCopier(const P& problem, const typename P::At& tile) : problem(problem) {
#pragma unroll
    for (int pass = 0; pass < Base::kPasses; ++pass)
      offsets[pass] = problem.b_offset(
          tile.batch, lesser(tile.column + shuffled_column<P::kRun>(Base::row_of(pass)), problem.columns() - 1));
  }

  DEVICE void begin(u32 tile, int step, CopyPart part = {}) {
    const typename P::Index k = (step * Base::kChunks + threadIdx.x % Base::kChunks) * (16 / Base::kSize);
    const int bytes = P::kWholeSteps ? 16 : Base::bytes_within(problem.b_depth() - k);
#pragma unroll
    for (int pass = 0; pass < Base::kPasses; ++pass)
      if (part.has(Base::kPasses - 1 - pass)) this->begin_pass(tile, pass, problem.b() + (offsets[pass] + k), bytes);
  }
};

}  // namespace tenon::device
