// Weights of 4 or 8 bits, as thin_mma.cuh reads them.
#pragma once

#include "ir/packed_weights.h"
#include "kernels/product/gemm.h"

namespace tenon {

/// Nothing unless the map makes the product's weights, and is spelt as ir/packed_weights.h has it.
std::optional<PackedWeights> packed_weights_of(const Task& map, const Gemm& gemm);

/// Adds what CodedWeights needs, for tiles of so many columns that are shuffled into runs of `run`.
void write_coded_weights(KernelWriter& writer, const Task& map, const PackedWeights& form, int tile_columns, int run);

}  // namespace tenon
