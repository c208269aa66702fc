// Weights with two zeros in every four along the depth, in the form of two_four_fragment.cuh.
#pragma once

#include "kernels/product/gemm.h"

namespace tenon {

/// Whether the product has one matrix of such constant weights, of 8 or 16 bits.
bool has_two_four_weights(const Gemm& gemm);

struct TwoFourLayout {
  int tile_columns = 64;
  int bands = 1;
  int tap_bytes = 16;  ///< Each tap's depth is padded to a multiple of this.
};

int two_four_block_bytes(const Gemm& gemm, int tile_columns);
/// [tile, block, bytes].
Tensor pack_two_four(const Gemm& gemm, const TwoFourLayout& layout);
/// Adds kBands, and b(tile, block), which points to one block.
void write_two_four_weights(KernelWriter& writer, const Gemm& gemm, const TwoFourLayout& layout);

}  // namespace tenon
