// The product of gemm_mma.cuh, from sm_80, for weights that have two zeros in every four, laid out as
// two_four_fragment.cuh says. A block makes one tile; its warps split the columns four ways and the rows kWarpsM ways.
#pragma once

#include "kernels/device/copy_ring.cuh"
#include "kernels/device/tile_copier.cuh"
#include "kernels/product/two_four_fragment.cuh"

namespace tenon::device {

/// sum[16x8] += a[16 x 64 bytes, of which half are given] * b[8 x 64 bytes], where T is b's type, and a is signed.
template <class T, int kSelector>
DEVICE void mma_two_four(SumOf<T>* sum, const u32 (&a)[4], const u32 (&b)[4], u32 places) {
// The promise that each pair's places ascend came with CUDA 12.5.
#if __CUDACC_VER_MAJOR__ == 12 && __CUDACC_VER_MINOR__ < 5
#define TENON_ORDERED ""
#else
#define TENON_ORDERED "::ordered_metadata"
#endif
#define TENON_MMA(form, c)                                                                                   \
  asm("mma.sp" TENON_ORDERED ".sync.aligned." form                                                           \
      " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9, %10, %11}, {%0, %1, %2, %3}, %12, %13;"                 \
      : c(sum[0]), c(sum[1]), c(sum[2]), c(sum[3])                                                           \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]), "r"(b[2]), "r"(b[3]), "r"(places), \
        "n"(kSelector))
  if constexpr (kSame<T, f16>) TENON_MMA("m16n8k32.row.col.f32.f16.f16.f32", "+f");
  if constexpr (kSame<T, bf16>) TENON_MMA("m16n8k32.row.col.f32.bf16.bf16.f32", "+f");
  if constexpr (kSame<T, f8>) TENON_MMA("m16n8k64.row.col.f32.e4m3.e4m3.f32", "+f");
  if constexpr (kSame<T, i8>) TENON_MMA("m16n8k64.row.col.s32.s8.s8.s32", "+r");
  if constexpr (kSame<T, u8>) TENON_MMA("m16n8k64.row.col.s32.s8.u8.s32", "+r");
#undef TENON_MMA
#undef TENON_ORDERED
}

template <class P>
DEVICE void two_four_mma(const P& problem) {
  constexpr int kWarpRows = P::kTileRows / P::kWarpsM;
  constexpr int kABytes = P::kTileRows * 128, kSlotBytes = kABytes + P::kBBytes;
  static_assert(P::kRowBytes == 128 && P::kTileColumns == 64 * P::kBands && P::kThreads == 128 * P::kWarpsM);
  using Sums = TwoFourFragment<P, kWarpRows>;

  extern __shared__ __align__(128) char shared[];
  release_dependents();
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32 % 4, warp_row = threadIdx.x / 128 * kWarpRows;
  auto tile = problem.tile(blockIdx.x);
  const CopyRing<P::kSlots, kSlotBytes> ring{shared_address(shared), int(problem.steps())};
  RowCopier<P> a_copier(problem, tile);
  const auto copy_weights = [&](u32 slot, int step) {
#pragma unroll
    for (int pass = 0; pass < divide_up(P::kBBytes / 16, P::kThreads); ++pass)
      if (const int at = (pass * P::kThreads + threadIdx.x) * 16; at < P::kBBytes)
        ChunkCopy().begin(slot + kABytes + at, problem.b(tile, step) + at, 16);
  };
  ring.preload(copy_weights);
  wait_for_dependencies();
  ring.start([&](u32 slot, int step) { a_copier.begin(slot, step); });

  Sums sums;
  const auto begin = [&](u32 slot, int step) { a_copier.begin(slot, step), copy_weights(slot, step); };
  ring.run(
      begin, [] {},
      [&](int offset, auto refill) {
        refill();
        const u32 rows = ring.base + offset;
        typename Sums::Places places[P::kBands];
#pragma unroll
        for (int band = 0; band < P::kBands; ++band)
          places[band] = Sums::load_places(shared + offset + kABytes, warp, band);
        const auto multiply = [&](auto second) {
          constexpr int kHalf = decltype(second)::kValue;
          u32 weights[P::kBands][4];
#pragma unroll
          for (int band = 0; band < P::kBands; ++band)
            load_matrices(
                weights[band],
                rows + kABytes + chunk_offset<64>(Sums::first_line(warp, band) + lane % 16, 2 * kHalf + lane / 16));
#pragma unroll
          for (int j = 0; j < kWarpRows / 8; ++j) {
            u32 eight[4];
            load_matrices(eight, rows + chunk_offset<128>(warp_row + lane % 8, 4 * kHalf + lane / 8) + j * 1024);
#pragma unroll
            for (int band = 0; band < P::kBands; ++band)
              mma_two_four<typename P::Operand, kHalf * (2 - Sums::kWords)>(
                  sums.sum[band] + 4 * j, weights[band], eight, places[band].at[kHalf * (Sums::kWords - 1)]);
          }
        };
        multiply(Flag<false>()), multiply(Flag<true>());
      });
  tile.row += warp_row;
  sums.store(problem, tile, warp);
}

}  // namespace tenon::device
