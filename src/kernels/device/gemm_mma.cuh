// y[batch, row, column] = epilogue(bias + sum over tap and k of a[batch, row, tap, k] * b[batch, column, tap, k]) on
// mma.sync: convolution as an implicit matrix product, and matrix products, from sm_75 on.
//
// Both operands have k innermost, with every run of k starting on 16 bytes; B pads each tap's run to whole 16-byte
// chunks. A block makes one tile. All its threads copy chunks into a ring of kStages stages, each kRowBytes deep, and
// its warps split the tile kWarpsM by kWarpsN ways and each stage's depth kWarpsK ways.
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

/// A thread's share of the copies: one chunk in every kRowsPerPass-th row of both tiles.
template <class P>
struct TileCopier {
  using Index = typename P::Index;
  static constexpr int kChunks = P::kRowBytes / 16;
  static constexpr int kSize = sizeof(typename P::Operand);
  static constexpr int kRowsPerPass = P::kThreads / kChunks;
  static constexpr int kPassesA = divide_up(P::kTileRows, kRowsPerPass);
  static constexpr int kPassesB = divide_up(P::kTileColumns, kRowsPerPass);

  const P& problem;
  typename P::Spot origins[kPassesA];
  Index b_offsets[kPassesB];
  ChunkCopy a_copies[kPassesA];
  ChunkCopy b_copies[kPassesB];

  static DEVICE int row_of(int pass) { return threadIdx.x / kChunks + pass * kRowsPerPass; }
  static DEVICE bool within(int rows, int pass) { return rows % kRowsPerPass == 0 || row_of(pass) < rows; }
  static DEVICE u32 offset_of(int pass) { return chunk_offset<P::kRowBytes>(row_of(pass), threadIdx.x % kChunks); }
  static DEVICE int bytes_within(Index elements) {
    return lesser<Index>(greater<Index>(elements, 0), 16 / kSize) * kSize;
  }

  /// Rows and columns past the edge repeat the last one; their sums are never stored.
  DEVICE TileCopier(const P& problem, Index batch, Index first_row, Index first_column) : problem(problem) {
#pragma unroll
    for (int pass = 0; pass < kPassesA; ++pass)
      origins[pass] = problem.origin(batch, lesser(first_row + row_of(pass), problem.rows() - 1));
#pragma unroll
    for (int pass = 0; pass < kPassesB; ++pass)
      b_offsets[pass] =
          problem.b_offset(batch, lesser(first_column + shuffled_column<P::kRun>(row_of(pass)), problem.columns() - 1));
  }

  DEVICE void begin_a(u32 tile, int step) {
    const u32 chunk = step * kChunks + threadIdx.x % kChunks;
    const u32 per_tap = divide_up(problem.depth(), 16 / kSize);
    const int tap_index = P::kTaps == 1 ? 0 : chunk / per_tap;
    const Index k = (chunk - tap_index * per_tap) * (16 / kSize);
    const int bytes = P::kWholeSteps ? 16 : tap_index < P::kTaps ? bytes_within(problem.depth() - k) : 0;
    const auto tap = problem.tap(tap_index);
#pragma unroll
    for (int pass = 0; pass < kPassesA; ++pass) {
      const bool real = bytes > 0 && problem.inside(origins[pass], tap);
      if (within(P::kTileRows, pass))
        a_copies[pass].begin(tile + offset_of(pass), problem.a() + (real ? origins[pass].offset + tap.offset + k : 0),
                             real ? bytes : 0);
    }
  }

  DEVICE void begin_b(u32 tile, int step) {
    const Index k = (step * kChunks + threadIdx.x % kChunks) * (16 / kSize);
    const int bytes = P::kWholeSteps ? 16 : bytes_within(problem.b_depth() - k);
#pragma unroll
    for (int pass = 0; pass < kPassesB; ++pass)
      if (within(P::kTileColumns, pass))
        b_copies[pass].begin(tile + offset_of(pass), problem.b() + b_offsets[pass] + (bytes > 0 ? k : 0), bytes);
  }

  DEVICE void end_a() const {
#pragma unroll
    for (int pass = 0; pass < kPassesA; ++pass)
      if (within(P::kTileRows, pass)) a_copies[pass].end();
  }

  DEVICE void end_b() const {
#pragma unroll
    for (int pass = 0; pass < kPassesB; ++pass)
      if (within(P::kTileColumns, pass)) b_copies[pass].end();
  }
};

template <class P>
DEVICE void gemm_mma(const P& problem) {
  using Index = typename P::Index;
  using Operand = typename P::Operand;
  constexpr int kWarpRows = P::kTileRows / P::kWarpsM, kWarpColumns = P::kTileColumns / P::kWarpsN;
  constexpr int kBands = kWarpRows / 16;
  constexpr int kSlices = P::kRowBytes / 32 / P::kWarpsK;  // The 32-byte slices of a stage that one warp multiplies.
  constexpr int kABytes = P::kTileRows * P::kRowBytes, kStageBytes = kABytes + P::kTileColumns * P::kRowBytes;
  static_assert(kWarpRows % 16 == 0 && kWarpColumns % 16 == 0 && kSlices >= 1 && P::kStages >= 2);
  static_assert(P::kThreads == 32 * P::kWarpsM * P::kWarpsN * P::kWarpsK);
  using Sums = Fragment<P, kWarpColumns>;

  extern __shared__ __align__(128) char shared[];
  release_dependents();
  const u32 ring = shared_address(shared);
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  const int warp_row = warp % P::kWarpsM * kWarpRows, warp_column = warp / P::kWarpsM % P::kWarpsN * kWarpColumns;
  const int warp_k = warp / (P::kWarpsM * P::kWarpsN);
  const auto tile = problem.tile(blockIdx.x);
  const auto corner = [&](int band) {
    return Corner<Index>{tile.batch, tile.row + warp_row + 16 * band, tile.column + warp_column, problem.rows()};
  };
  const int steps = problem.steps();

  TileCopier<P> copier(problem, tile.batch, tile.row, tile.column);
  const auto start_b = [&] {
#pragma unroll
    for (int step = 0; step < P::kStages - 1; ++step)
      if (step < steps) copier.begin_b(ring + step * kStageBytes + kABytes, step), copier.end_b();
  };
  if constexpr (P::kConstantB) start_b();
  Sums sums[kBands];
#pragma unroll
  for (Sums& band : sums) {
    if (warp_k == 0)
      band.start(problem, tile.batch, tile.column + warp_column);
    else
      band.clear();
  }
  wait_for_dependencies();
  if constexpr (!P::kConstantB) start_b();
#pragma unroll
  for (int step = 0; step < P::kStages - 1; ++step) {
    if (step < steps) copier.begin_a(ring + step * kStageBytes, step), copier.end_a();
    ChunkCopy::close_group();
  }
  typename Sums::AllSides sides[P::kEarlySides ? kBands : 1];
  if (P::kEarlySides && warp_k == 0)
#pragma unroll
    for (int band = 0; band < kBands; ++band) sides[band] = Sums::load_sides(problem, corner(band));

  for (int step = 0, stage = 0; step < steps; ++step, stage = stage + 1 == P::kStages ? 0 : stage + 1) {
    ChunkCopy::wait_for_groups<P::kStages - 2>();
    __syncthreads();  // This stage has arrived, and every warp has finished with the one before, which is refilled.
    const u32 a_tile = ring + stage * kStageBytes, b_tile = a_tile + kABytes;
    const u32 refill = ring + (stage == 0 ? P::kStages - 1 : stage - 1) * kStageBytes;
    const int ahead = step + P::kStages - 1;
#pragma unroll
    for (int slice = 0; slice < kSlices; ++slice) {
      const int chunk = (warp_k * kSlices + slice) * 2;
      u32 a[kBands][4], b[kWarpColumns / 16][4];
#pragma unroll
      for (int band = 0; band < kBands; ++band) {
        load_matrices(a[band], a_tile + chunk_offset<P::kRowBytes>(warp_row + lane % 16, chunk + lane / 16) +
                                   16 * band * P::kRowBytes);
        if constexpr (kSame<Operand, f32>) round_to_tf32(a[band]);
      }
#pragma unroll
      for (int pair = 0; pair < kWarpColumns / 16; ++pair) {
        load_matrices(
            b[pair], b_tile + chunk_offset<P::kRowBytes>(warp_column + lane / 16 * 8 + lane % 8, chunk + lane / 8 % 2) +
                         16 * pair * P::kRowBytes);
        if constexpr (kSame<Operand, f32> && !P::kConstantB) round_to_tf32(b[pair]);
      }
      // Issued here, the copies' address arithmetic overlaps the first fragments' latency.
      if (slice == 0 && ahead < steps) copier.begin_a(refill, ahead), copier.begin_b(refill + kABytes, ahead);
#pragma unroll
      for (int band = 0; band < kBands; ++band)
#pragma unroll
        for (int j = 0; j < kWarpColumns / 8; ++j)
          mma<Operand>(sums[band].sum + 4 * j, a[band], b[j / 2][j % 2 * 2], b[j / 2][j % 2 * 2 + 1]);
    }
    if (ahead < steps) copier.end_a(), copier.end_b();
    ChunkCopy::close_group();
  }

  if constexpr (P::kWarpsK > 1) {
    constexpr int kOwners = P::kThreads / P::kWarpsK, kQuads = kWarpColumns / 8;
    auto* const parts = reinterpret_cast<Packed<typename Sums::Sum, 4>*>(shared) + threadIdx.x % kOwners;
    __syncthreads();  // The ring is free to hold partial sums.
    if (warp_k > 0)
#pragma unroll
      for (int i = 0; i < kBands * kQuads; ++i) {
        const auto* from = sums[i / kQuads].sum + i % kQuads * 4;
        parts[((warp_k - 1) * kBands * kQuads + i) * kOwners] = {{from[0], from[1], from[2], from[3]}};
      }
    __syncthreads();  // All partial sums are written.
    if (warp_k > 0) return;
#pragma unroll
    for (int i = 0; i < (P::kWarpsK - 1) * kBands * kQuads; ++i) {
      const auto part = parts[i * kOwners];
#pragma unroll
      for (int j = 0; j < 4; ++j) sums[i / kQuads % kBands].sum[i % kQuads * 4 + j] += part.at[j];
    }
  }
  Sums::scale(sums, problem, tile.batch, tile.column + warp_column);
#pragma unroll
  for (int band = 0; band < kBands; ++band) {
    if constexpr (P::kEarlySides)
      sums[band].store(problem, corner(band), sides[band]);
    else
      sums[band].store(problem, corner(band));
  }
}

}  // namespace tenon::device
