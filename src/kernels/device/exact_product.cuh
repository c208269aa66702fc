// A warp's product in exact float32, by fused multiply-adds, from the tiles and into the fragments that mma.sync uses.
#pragma once

#include "kernels/device/tile_copier.cuh"

namespace tenon::device {

/// Shared memory serves a 16-byte load at twice the rate if lanes 1 or 2 apart name the same address. In a fragment,
/// lanes with the same columns lie 4 apart, so each lane works for the one that has its bits 1 and 2 exchanged.
DEVICE int exact_product_lane() {
  const int lane = threadIdx.x % 32;
  return (lane & 25) | (lane & 2) << 1 | (lane & 4) >> 1;
}

/// Hands the sums to the lanes that work on them, or back.
template <class Sums, int kBands>
DEVICE void exchange_sums(Sums (&sums)[kBands]) {
#pragma unroll
  for (Sums& band : sums)
#pragma unroll
    for (float& value : band.sum) value = __shfl_sync(~0U, value, exact_product_lane());
}

/// Adds the four terms that one 16-byte chunk of each row holds. `a` and `b` are the warp's first rows of their tiles.
template <int kRowBytes, int kColumns, class Sums, int kBands>
DEVICE void multiply_exactly(Sums (&sums)[kBands], const char* a, const char* b, int chunk) {
  const int lane = exact_product_lane();
  const auto load = [&](const char* tile, int first_row, int row) {
    return load_packed<4>(
        reinterpret_cast<const float*>(tile + first_row * kRowBytes + chunk_offset<kRowBytes>(row, chunk)));
  };
  Packed<float, 4> rows[2 * kBands], columns[kColumns / 4];
#pragma unroll
  for (int i = 0; i < 2 * kBands; ++i) rows[i] = load(a, 8 * i, lane / 4);
#pragma unroll
  for (int j = 0; j < kColumns / 4; ++j) columns[j] = load(b, j / 2 * 8, lane % 4 * 2 + j % 2);
#pragma unroll
  for (int k = 0; k < 4; ++k)
#pragma unroll
    for (int i = 0; i < 2 * kBands; ++i)
#pragma unroll
      for (int j = 0; j < kColumns / 4; ++j) {
        float& sum = sums[i / 2].sum[Sums::register_of(i % 2, j)];
        sum = ::fmaf(rows[i].at[k], columns[j].at[k], sum);
      }
}

}  // namespace tenon::device
