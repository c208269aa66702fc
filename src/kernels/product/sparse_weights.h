// Weights with two zeros in every four along the depth, in the form of sparse_fragment.cuh.
#pragma once

#include "kernels/product/gemm.h"

namespace tenon {

/// Whether the product has one matrix of such constant weights, of 8 or 16 bits.
bool has_sparse_weights(const Gemm& gemm);

struct SparseLayout {
  int tile_columns = 64;
  int bands = 1;
  int tap_bytes = 16;  ///< Each tap's depth is padded to a multiple of this.
};

int sparse_block_bytes(const Gemm& gemm, int tile_columns);
/// [tile, block, bytes].
Tensor pack_sparse(const Gemm& gemm, const SparseLayout& layout);
/// Adds kBands, and b(tile, block), which points to one block.
void write_sparse_weights(KernelWriter& writer, const Gemm& gemm, const SparseLayout& layout);

}  // namespace tenon
