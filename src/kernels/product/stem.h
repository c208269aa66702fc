// What the kernels of a network's first convolution share.
#pragma once

#include "kernels/product/gemm.h"

namespace tenon {

/// Whether the stem kernel takes this convolution, in which case its input may have any type and layout.
bool is_stem(const Task& task, const Target& target);
/// Adds kChannels, the weights b() as [column, tap, 4], and load_pixel.
void write_stem_operands(KernelWriter& writer, const Gemm& gemm, int tile_columns, int run);

}  // namespace tenon
