// Tensor maps over views, and device code for their coordinates.
#pragma once

#include <optional>

#include "ir/ops.h"
#include "kernels/codegen/access.h"

namespace tenon {

/// A batch of matrices within a view: the form that a tiled map takes.
struct MatrixView {
  View view;
  std::vector<int> batch_axes;
  std::vector<int> row_axes;
  int column_axis = 0;
};

/// Whether a tiled map can describe it: aligned lines, rows that merge into one axis, and few enough batch axes.
bool is_mappable(const MatrixView& matrix);
/// Boxes of `rows` by `row_bytes`, under the swizzle of that width.
TensorMapRecipe tiled_map(const MatrixView& matrix, int rows, int row_bytes);
/// A Coordinates value for a box of that map.
std::string tiled_coordinates(KernelWriter& writer, const MatrixView& matrix, const std::string& batch,
                              const std::string& row, const std::string& column);

/// The same for boxes of `height` by `width` pixels of a channels-last image, which lie the window's strides apart.
bool is_mappable_image(const View& x);
TensorMapRecipe patch_map(const View& x, const Window& window, int height, int width, int row_bytes);

/// Whether an im2col map can gather `window` from the channels-last `x`: the hardware's fields are narrow.
bool is_mappable(const View& x, const Window& window);
TensorMapRecipe im2col_map(const View& x, const Window& window, int pixels, int row_bytes);

}  // namespace tenon
