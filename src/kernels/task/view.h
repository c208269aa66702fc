// How tensors lie in GPU memory.
#pragma once

#include <cmath>
#include <optional>
#include <span>
#include <vector>

#include "base/dim.h"
#include "base/tensor.h"

namespace tenon {

/// Element [i...] is at `offset` + the sum of i * strides, in elements, from the start of a buffer or a constant. Both
/// start on at least 16 bytes. The stride of an axis of size 1 means nothing.
struct View {
  DType dtype = DType::kF32;
  Shape shape;
  Shape strides;
  Dim offset;
  int buffer = -1;                 ///< A number that the compiler gives, unless this is a view of `constant`.
  std::optional<Tensor> constant;  ///< Dense, and of any shape.
  bool is_shared = false;          ///< A constant that other kernels read as it lies, so that none may pack a copy.
  double largest = HUGE_VAL;       ///< No finite element is larger in magnitude. See compiler/magnitudes.h.

  int rank() const { return static_cast<int>(shape.size()); }
  /// A constant whose elements can be picked out when the engine is built.
  bool is_packable() const;
};

bool is_one(const Dim& size);
View view_of_constant(const Tensor& tensor);

/// The axes `first`, `first` + 1, ..., `end` - 1.
std::vector<int> axis_range(int first, int end);
/// 0, 2, 3, ..., 1.
std::vector<int> channels_last(int rank);
/// All axes but `axis`, then `axis`.
std::vector<int> with_innermost(std::vector<int> order, int axis);
/// Strides that leave no gaps, with `order` going from the outermost axis in; the innermost is padded to a multiple.
Shape dense_strides(const Shape& shape, std::span<const int> order, int64_t inner_multiple = 1);
Shape row_major_strides(const Shape& shape);
/// The axes from the outermost in memory to the innermost, with those of size 1 first.
std::vector<int> memory_order(const Shape& shape, const Shape& strides);
/// Elements from the start of the buffer to the end of the view, for the largest shapes. Strides must not be negative.
int64_t max_extent(const View& view);

/// Whether they have the same shape, and each element at the same address.
bool is_same_place(const View& a, const View& b);

/// If `part` shows every so many pixels of the image `whole`, from the first on, and not all: the steps along each
/// axis.
std::optional<std::vector<int64_t>> subsampling_steps(const View& part, const View& whole);

View transposed(View view, std::span<const int> perm);
View broadcast(View view, const Shape& shape);
/// Strides that show the same elements, in the same row-major order, under `to`; nothing if no strides can.
std::optional<Shape> reshaped_strides(const Shape& from, const Shape& strides, const Shape& to);
std::optional<View> reshaped(View view, const Shape& shape);

/// Axes that step through memory as one. For an index over all the axes that were given, the run adds
/// index / divisor % size * stride to the offset.
struct Run {
  Dim size;
  Dim stride;
  Dim divisor;

  bool operator==(const Run&) const = default;
};
/// Innermost first, for `axes` given outermost first. Axes of size 1 are left out.
std::vector<Run> runs_of(const View& view, std::span<const int> axes);
Dim size_along(const Shape& shape, std::span<const int> axes);

/// Whether `axis` has stride 1 and every line along it starts on a multiple of `bytes`.
bool has_aligned_lines(const View& view, int axis, int bytes);

}  // namespace tenon
