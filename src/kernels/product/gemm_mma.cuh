// y[batch, row, column] = epilogue(bias + sum over tap and k of a[batch, row, tap, k] * b[batch, column, tap, k]) on
// mma.sync: convolution as an implicit matrix product, and matrix products, from sm_75 on. With kExact, float32
// takes the same path without the tensor cores. With kHalved it reaches Turing's as float16.
//
// Both operands have k innermost, with every run of k starting on 16 bytes; B pads each tap's run to whole 16-byte
// chunks. A block makes one tile. All its threads copy chunks into a ring of kSlots slots, each kRowBytes deep, and
// its warps split the tile kWarpsM by kWarpsN ways and each slot's depth kWarpsK ways. Side inputs that are too many to
// hold through the loop are read all at once after it, with kLateSides.
#pragma once

#include "kernels/device/copy_ring.cuh"
#include "kernels/device/exact_product.cuh"
#include "kernels/device/halved_product.cuh"
#include "kernels/device/product_tail.cuh"
#include "kernels/device/split_depth.cuh"
#include "kernels/device/warp_product.cuh"

namespace tenon::device {

template <class P>
DEVICE void gemm_mma(const P& problem) {
  using Index = typename P::Index;
  constexpr int kWarpRows = P::kTileRows / P::kWarpsM, kWarpColumns = P::kTileColumns / P::kWarpsN;
  constexpr int kBands = kWarpRows / 16;
  constexpr int kSlices = P::kRowBytes / 32 / P::kWarpsK;  // The 32-byte slices of a slot that one warp multiplies.
  constexpr int kABytes = P::kTileRows * P::kRowBytes, kSlotBytes = kABytes + P::kTileColumns * P::kRowBytes;
  static_assert(kWarpRows % 16 == 0 && kWarpColumns % 16 == 0 && kSlices >= 1);
  static_assert(P::kThreads == 32 * P::kWarpsM * P::kWarpsN * P::kWarpsK);
  using Sums = Fragment<P, kWarpColumns>;

  extern __shared__ __align__(128) char shared[];
  release_dependents();
  const int warp = threadIdx.x / 32;
  const int warp_row = warp % P::kWarpsM * kWarpRows, warp_column = warp / P::kWarpsM % P::kWarpsN * kWarpColumns;
  const int warp_k = warp / (P::kWarpsM * P::kWarpsN);
  const auto tile = problem.tile(blockIdx.x);
  const auto corner = [&](int band) {
    return Corner<Index>{tile.batch, tile.row + warp_row + 16 * band, tile.column + warp_column, problem.rows()};
  };
  const CopyRing<P::kSlots, kSlotBytes> ring{shared_address(shared), int(problem.steps())};

  RowCopier<P> a_copier(problem, tile);
  ColumnCopier<P> b_copier(problem, tile);
  const auto copy_b = [&](u32 slot, int step) { b_copier.begin(slot + kABytes, step), b_copier.end(); };
  if constexpr (P::kConstantB) ring.preload(copy_b);
  const auto start = [&](Sums& band) {
    if (warp_k == 0)
      band.start(problem, tile.batch, tile.column + warp_column);
    else
      band.clear();
  };
  Sums sums[kBands];
  HalvedProduct<P, kBands, kWarpColumns> halved;
#pragma unroll
  for (Sums& band : sums) P::kHalved ? band.clear() : start(band);
  if constexpr (P::kExact && P::kBias) exchange_sums(sums);
  if (warp_row == 0 && warp_k == 0) Sums::prefetch_scales(problem, tile.batch, tile.column + warp_column);
  wait_for_dependencies();
  if constexpr (!P::kConstantB) ring.preload(copy_b);
  ring.start([&](u32 slot, int step) { a_copier.begin(slot, step), a_copier.end(); });
  ProductTail<Sums, kBands, P::kEarlySides || P::kLateSides> tail;
  if (P::kEarlySides && warp_k == 0) tail.load_sides(problem, corner);

  const auto begin = [&](u32 slot, int step, auto... part) {
    a_copier.begin(slot, step, part...), b_copier.begin(slot + kABytes, step, part...);
  };
  const auto end = [&] { a_copier.end(), b_copier.end(); };
  PipelinedProduct<P, kBands, kWarpColumns, kSlices> pipeline;
  const auto multiply = [&](int offset, auto refill) {
    const auto load = [&, tiles = ring.base + offset](int slice) {
      return WarpProduct<P, kBands, kWarpColumns>(tiles, tiles + kABytes, warp_row, warp_column,
                                                  (warp_k * kSlices + slice) * 2);
    };
    if constexpr (P::kExact) {
      refill();
      const char* const tiles = shared + offset;
#pragma unroll 2
      for (int chunk = 0; chunk < 2 * kSlices; ++chunk)
        multiply_exactly<P::kRowBytes, kWarpColumns>(sums, tiles + warp_row * P::kRowBytes,
                                                     tiles + kABytes + warp_column * P::kRowBytes,
                                                     2 * kSlices * warp_k + chunk);
    } else if constexpr (P::kPipelined) {
      pipeline.add_step(sums, load, refill);
    } else {
#pragma unroll
      for (int slice = 0; slice < kSlices; ++slice) {
        const auto product = load(slice);
        // Issued here, the copies' address arithmetic overlaps the first fragments' latency.
        if (slice == 0) refill();
        if constexpr (P::kHalved)
          halved.add(product, sums);
        else
          product.add_to(sums);
      }
    }
  };
  if constexpr (P::kPipelined)
    ring.run_without_branches(begin, end, multiply), pipeline.finish(sums);
  else
    ring.run(begin, end, multiply);
  if (P::kLateSides && warp_k == 0) tail.load_sides(problem, corner);

  if constexpr (P::kHalved) {
    Sums bias;
    start(bias);
    halved.finish(problem, tile.batch, tile.column + warp_column, bias, sums);
  }
  if constexpr (P::kWarpsK > 1) {
    __syncthreads();  // The ring is free to hold partial sums.
    if (!SplitDepth<Sums, kBands, P::kWarpsK, P::kThreads / P::kWarpsK>::gather(sums, warp_k, shared)) return;
  }
  if constexpr (P::kExact) exchange_sums(sums);
  tail.store(problem, sums, corner);
}

}  // namespace tenon::device
