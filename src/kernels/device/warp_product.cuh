// One warp's product on mma.sync, from two tiles in shared memory that tile_copier.cuh has laid out.
#pragma once

#include "kernels/device/tile_copier.cuh"

namespace tenon::device {

/// The operands of 16 * kBands rows by kColumns, over one slice of 32 bytes of depth.
template <class P, int kBands, int kColumns>
struct WarpProduct {
  using Operand = typename P::Operand;
  u32 a[kBands][4], b[kColumns / 16][4];

  /// The slice is the tiles' chunks `chunk` and `chunk` + 1, from the warp's first row and column on.
  DEVICE WarpProduct(u32 a_tile, u32 b_tile, int row, int column, int chunk) {
    const int lane = threadIdx.x % 32;
    const u32 rows = a_tile + chunk_offset<P::kRowBytes>(row + lane % 16, chunk + lane / 16);
#pragma unroll
    for (int band = 0; band < kBands; ++band) {
      load_matrices(a[band], rows + 16 * band * P::kRowBytes);
      if constexpr (kSame<Operand, f32>) round_to_tf32(a[band]);
    }
    const u32 columns = b_tile + chunk_offset<P::kRowBytes>(column + lane / 16 * 8 + lane % 8, chunk + lane / 8 % 2);
#pragma unroll
    for (int pair = 0; pair < kColumns / 16; ++pair) {
      load_matrices(b[pair], columns + 16 * pair * P::kRowBytes);
      if constexpr (kSame<Operand, f32> && !P::kConstantB) round_to_tf32(b[pair]);
    }
  }

  DEVICE void add_to(Fragment<P, kColumns> (&sums)[kBands]) const {
#pragma unroll
    for (int band = 0; band < kBands; ++band)
#pragma unroll
      for (int j = 0; j < kColumns / 8; ++j)
        mma<Operand>(sums[band].sum + 4 * j, a[band], b[j / 2][j % 2 * 2], b[j / 2][j % 2 * 2 + 1]);
  }
};

}  // namespace tenon::device
