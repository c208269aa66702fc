// y[batch, row, column] = epilogue(bias + sum over tap and k of a[batch, row, tap, k] * b[batch, column, tap, k]) on
// mma.sync: convolution as an implicit matrix product, and matrix products, from sm_75 on. With kExact, float32
// takes the same path without the tensor cores.
//
// Both operands have k innermost, with every run of k starting on 16 bytes; B pads each tap's run to whole 16-byte
// chunks. A block makes one tile. All its threads copy chunks into a ring of kStages stages, each kRowBytes deep, and
// its warps split the tile kWarpsM by kWarpsN ways and each stage's depth kWarpsK ways.
#pragma once

#include "kernels/device/exact_product.cuh"
#include "kernels/device/tile_copier.cuh"

namespace tenon::device {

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

  RowCopier<P> a_copier(problem, tile);
  ColumnCopier<P> b_copier(problem, tile);
  const auto start_b = [&] {
#pragma unroll
    for (int step = 0; step < P::kStages - 1; ++step)
      if (step < steps) b_copier.begin(ring + step * kStageBytes + kABytes, step), b_copier.end();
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
  if constexpr (P::kExact && P::kBias) exchange_sums(sums);
  if (warp_row == 0 && warp_k == 0) Sums::prefetch_scales(problem, tile.batch, tile.column + warp_column);
  wait_for_dependencies();
  if constexpr (!P::kConstantB) start_b();
#pragma unroll
  for (int step = 0; step < P::kStages - 1; ++step) {
    if (step < steps) a_copier.begin(ring + step * kStageBytes, step), a_copier.end();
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
    if constexpr (P::kExact) {
      if (ahead < steps) a_copier.begin(refill, ahead), b_copier.begin(refill + kABytes, ahead);
      const char* const tiles = shared + stage * kStageBytes;
#pragma unroll(P::kUnrolledChunks)
      for (int chunk = 0; chunk < 2 * kSlices; ++chunk)
        multiply_exactly<P::kRowBytes, kWarpColumns>(sums, tiles + warp_row * P::kRowBytes,
                                                     tiles + kABytes + warp_column * P::kRowBytes,
                                                     2 * kSlices * warp_k + chunk);
    } else {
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
          load_matrices(b[pair],
                        b_tile +
                            chunk_offset<P::kRowBytes>(warp_column + lane / 16 * 8 + lane % 8, chunk + lane / 8 % 2) +
                            16 * pair * P::kRowBytes);
          if constexpr (kSame<Operand, f32> && !P::kConstantB) round_to_tf32(b[pair]);
        }
        // Issued here, the copies' address arithmetic overlaps the first fragments' latency.
        if (slice == 0 && ahead < steps) a_copier.begin(refill, ahead), b_copier.begin(refill + kABytes, ahead);
#pragma unroll
        for (int band = 0; band < kBands; ++band)
#pragma unroll
          for (int j = 0; j < kWarpColumns / 8; ++j)
            mma<Operand>(sums[band].sum + 4 * j, a[band], b[j / 2][j % 2 * 2], b[j / 2][j % 2 * 2 + 1]);
      }
    }
    if (ahead < steps) a_copier.end(), b_copier.end();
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
  if constexpr (P::kExact) exchange_sums(sums);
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
