// One warp's product on mma.sync, from two tiles in shared memory that tile_copier.cuh has laid out.
#pragma once

#include "kernels/device/tile_copier.cuh"

namespace tenon::device {

/// The operands of 16 * kBands rows by kColumns, over one slice of 32 bytes of depth.
template <class P, int kBands, int kColumns>
struct WarpProduct {
  using Operand = typename P::Operand;
  u32 a[kBands][4], b[kColumns / 16][4];

  WarpProduct() = default;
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

/// Multiplies each slice while the next is being loaded, across the barrier between two steps too, and spreads the
/// ring's copies between the slices. A warp then keeps the tensor cores busy by itself, for twice the operands'
/// registers.
template <class P, int kBands, int kColumns, int kSlices>
struct PipelinedProduct {
  using Product = WarpProduct<P, kBands, kColumns>;
  Product loaded;
  bool has_loaded = false;

  /// `load(slice)` gives the slice's Product, and `refill` is the ring's.
  template <class Load, class Refill>
  DEVICE void add_step(Fragment<P, kColumns> (&sums)[kBands], Load load, Refill refill) {
#pragma unroll
    for (int slice = 0; slice < kSlices; ++slice) {
      const Product next = load(slice);
      if (has_loaded) loaded.add_to(sums);
      refill(CopyPart{slice, kSlices});
      loaded = next, has_loaded = true;
    }
  }

  /// Adds the last slice.
  DEVICE void finish(Fragment<P, kColumns> (&sums)[kBands]) const {
    if (has_loaded) loaded.add_to(sums);
  }
};

}  // namespace tenon::device
