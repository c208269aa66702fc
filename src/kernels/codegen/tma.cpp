#include "kernels/codegen/tma.h"

#include <algorithm>

namespace tenon {
namespace {

/// The batch's runs, less those along which the matrix repeats.
std::vector<Run> batch_runs(const MatrixView& matrix) {
  std::vector<Run> runs = runs_of(matrix.view, matrix.batch_axes);
  std::erase_if(runs, [](const Run& run) { return run.stride == Dim(0); });
  return runs;
}

bool is_valid_axis(const Dim& size, const Dim& stride) {
  return size.max() <= INT32_MAX && (is_one(size) || (stride.min() > 0 && stride.max() < (int64_t{1} << 36)));
}

TensorMapRecipe start_map(const View& view, int inner_axis, int row_bytes) {
  return {.dtype = view.dtype,
          .sizes = {view.shape[inner_axis]},
          .box = {row_bytes / size_of(view.dtype)},
          .element_steps = {1},
          .swizzle_bytes = row_bytes};
}

void add_axis(TensorMapRecipe& map, const Dim& size, const Dim& stride, int step = 1) {
  // An axis of size 1 has no stride of its own, but the driver wants a sound one.
  const Dim after_previous = map.strides_bytes.empty() ? ceil_div(map.sizes[0] * size_of(map.dtype), Dim(16)) * 16
                                                       : map.strides_bytes.back() * map.sizes.back();
  map.strides_bytes.push_back(is_one(size) ? after_previous : stride * size_of(map.dtype));
  map.sizes.push_back(size);
  map.element_steps.push_back(step);
}

}  // namespace

bool is_mappable(const MatrixView& matrix) {
  std::vector<Run> runs = runs_of(matrix.view, matrix.row_axes);
  const std::vector<Run> batch = batch_runs(matrix);
  if (runs.size() > 1 || batch.size() > 3 || !has_aligned_lines(matrix.view, matrix.column_axis, 16)) return false;
  runs.insert(runs.end(), batch.begin(), batch.end());
  return is_valid_axis(matrix.view.shape[matrix.column_axis], 1) &&
         std::ranges::all_of(runs, [](const Run& run) { return is_valid_axis(run.size, run.stride); });
}

TensorMapRecipe tiled_map(const MatrixView& matrix, int rows, int row_bytes) {
  TensorMapRecipe map = start_map(matrix.view, matrix.column_axis, row_bytes);
  const std::vector<Run> row_runs = runs_of(matrix.view, matrix.row_axes);
  add_axis(map, size_along(matrix.view.shape, matrix.row_axes), row_runs.empty() ? Dim(0) : row_runs[0].stride);
  map.box.push_back(rows);
  for (const Run& run : batch_runs(matrix)) add_axis(map, run.size, run.stride), map.box.push_back(1);
  return map;
}

std::string tiled_coordinates(KernelWriter& writer, const MatrixView& matrix, const std::string& batch,
                              const std::string& row, const std::string& column) {
  std::vector<std::string> coordinates = {column, row};
  for (const Run& run : batch_runs(matrix))
    coordinates.push_back(digit_code(writer, batch, run.divisor, run.size, false));
  return format("Coordinates<{}>{{{{int({})}}}}", coordinates.size(), join(coordinates, "), int("));
}

bool is_mappable_image(const View& x) {
  const auto is_valid = [&](int axis) {
    return x.shape[axis].min() > 0 && is_valid_axis(x.shape[axis], x.strides[axis]);
  };
  return has_aligned_lines(x, 1, 16) && is_valid_axis(x.shape[0], x.strides[0]) && is_valid(2) && is_valid(3);
}

TensorMapRecipe patch_map(const View& x, const Window& window, int height, int width, int row_bytes) {
  TensorMapRecipe map = start_map(x, 1, row_bytes);
  for (const int axis : {3, 2}) {
    const int step = static_cast<int>(window[axis - 2].stride);
    add_axis(map, x.shape[axis], x.strides[axis], step);
    map.box.push_back((axis == 3 ? width : height) * step);
  }
  add_axis(map, x.shape[0], x.strides[0]);
  map.box.push_back(1);
  return map;
}

bool is_mappable(const View& x, const Window& window) {
  if (window.size() > 3 || !has_aligned_lines(x, 1, 16) || !is_valid_axis(x.shape[0], x.strides[0])) return false;
  // The corners are signed fields of 16, 8 or 5 bits, and a tap's distance is an unsigned one.
  const int64_t limit = int64_t{1} << (16 / window.size() - 1);
  for (size_t i = 0; i < window.size(); ++i) {
    const WindowAxis& axis = window[i];
    if (!axis.pad_before.is_constant() || !axis.pad_after.is_constant() || axis.stride > 8) return false;
    const int64_t reach = (axis.size - 1) * axis.dilation;
    for (const int64_t corner : {-axis.pad_before.constant(), axis.pad_after.constant() - reach})
      if (corner < -limit || corner >= limit) return false;
    if (reach >= 2 * limit || x.shape[i + 2].min() == 0 || !is_valid_axis(x.shape[i + 2], x.strides[i + 2]))
      return false;
  }
  return true;
}

TensorMapRecipe im2col_map(const View& x, const Window& window, int pixels, int row_bytes) {
  TensorMapRecipe map = start_map(x, 1, row_bytes);
  map.im2col = true;
  map.box.push_back(pixels);
  for (size_t i = window.size(); i-- > 0;) {
    const WindowAxis& axis = window[i];
    add_axis(map, x.shape[i + 2], x.strides[i + 2], static_cast<int>(axis.stride));
    map.lower_corner.push_back(static_cast<int>(-axis.pad_before.constant()));
    map.upper_corner.push_back(static_cast<int>(axis.pad_after.constant() - (axis.size - 1) * axis.dilation));
  }
  add_axis(map, x.shape[0], x.strides[0]);
  return map;
}

}  // namespace tenon
