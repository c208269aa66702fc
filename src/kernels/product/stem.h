// What the kernels of a network's first convolution share.
#pragma once

#include "kernels/product/gemm.h"

namespace tenon {

/// A stem's input as a function of another image, such as one of bytes that is cast and normalised.
struct PixelMap {
  View source;
  std::vector<Expr> channels;  ///< For each, an expression of literals and of input 0, which is the source's element.
  Bounds bounds;
};
/// A map's axes in the order in which a stem reads its result as `read`. One before a transpose has the channels last.
std::optional<std::vector<int>> axes_in_stem_order(const Task& map, const View& read);
/// Adds load_pixel and narrowing_pixel.
void write_mapped_pixels(KernelWriter& writer, const PixelMap& map, DType operand);

/// Whether the stem kernel takes this convolution, in which case its input may have any type and layout.
bool is_stem(const Task& task, const Target& target);
/// Adds kChannels, the weights b() as [column, tap, 4], and load_pixel.
void write_stem_operands(KernelWriter& writer, const Gemm& gemm, int tile_columns, int run);

}  // namespace tenon
