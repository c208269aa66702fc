#include "kernels/task/view.h"

#include <algorithm>
#include <numeric>

#include "base/arithmetic.h"

namespace tenon {

bool View::is_packable() const {
  return constant && !is_shared && is_constant(shape) && is_constant(strides) && offset.is_constant();
}

bool is_one(const Dim& size) { return size == Dim(1); }

View view_of_constant(const Tensor& tensor) {
  const Shape shape = to_shape(tensor.shape());
  return {.dtype = tensor.dtype(), .shape = shape, .strides = row_major_strides(shape), .constant = tensor};
}

std::vector<int> axis_range(int first, int end) {
  std::vector<int> axes(std::max(0, end - first));
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

std::vector<int> with_innermost(std::vector<int> order, int axis) {
  std::erase(order, axis);
  order.push_back(axis);
  return order;
}

std::vector<int> channels_last(int rank) { return with_innermost(axis_range(0, rank), 1); }

Shape dense_strides(const Shape& shape, std::span<const int> order, int64_t inner_multiple) {
  Shape strides(shape.size());
  Dim stride = 1;
  for (size_t i = order.size(); i-- > 0;) {
    const Dim& size = shape[order[i]];
    strides[order[i]] = stride;
    const bool padded = i + 1 == order.size() && !size.is_multiple_of(inner_multiple);
    stride = stride * (padded ? ceil_div(size, Dim(inner_multiple)) * inner_multiple : size);
  }
  return strides;
}

Shape row_major_strides(const Shape& shape) {
  return dense_strides(shape, axis_range(0, static_cast<int>(shape.size())));
}

std::vector<int> memory_order(const Shape& shape, const Shape& strides) {
  std::vector<int> order = axis_range(0, static_cast<int>(shape.size()));
  const auto distance = [&](int axis) {
    const int64_t stride = std::max(strides[axis].max(), -strides[axis].min());
    return is_one(shape[axis]) || stride == 0 ? INT64_MAX : stride;
  };
  std::ranges::stable_sort(order, [&](int a, int b) { return distance(a) > distance(b); });
  return order;
}

int64_t max_extent(const View& view) {
  if (product(view.shape).max() == 0) return 0;
  int64_t extent = checked_add(view.offset.max(), 1);
  for (int axis = 0; axis < view.rank(); ++axis)
    extent = checked_add(extent,
                         checked_multiply(view.shape[axis].max() - 1, std::max<int64_t>(view.strides[axis].max(), 0)));
  return extent;
}

bool is_same_place(const View& a, const View& b) {
  if (a.constant || b.constant || a.buffer != b.buffer || a.shape != b.shape || !(a.offset == b.offset)) return false;
  for (int axis = 0; axis < a.rank(); ++axis)
    if (!is_one(a.shape[axis]) && !(a.strides[axis] == b.strides[axis])) return false;
  return true;
}

std::optional<std::vector<int64_t>> subsampling_steps(const View& part, const View& whole) {
  constexpr int64_t kLongestStep = 4;
  if (part.constant || part.buffer != whole.buffer || part.dtype != whole.dtype || part.offset != whole.offset ||
      part.rank() != whole.rank() || part.shape == whole.shape)
    return std::nullopt;
  std::vector<int64_t> steps(whole.rank(), 1);
  for (int axis = 0; axis < whole.rank(); ++axis) {
    int64_t& step = steps[axis];
    while (part.shape[axis] != ceil_div(whole.shape[axis], Dim(step)) ||
           (!is_one(part.shape[axis]) && part.strides[axis] != whole.strides[axis] * step))
      if (axis < 2 || ++step > kLongestStep) return std::nullopt;
  }
  return steps;
}

View transposed(View view, std::span<const int> perm) {
  Shape shape, strides;
  for (const int axis : perm) shape.push_back(view.shape[axis]), strides.push_back(view.strides[axis]);
  view.shape = std::move(shape), view.strides = std::move(strides);
  return view;
}

View broadcast(View view, const Shape& shape) {
  for (int axis = 0; axis < view.rank(); ++axis)
    if (is_one(view.shape[axis])) view.strides[axis] = 0;
  view.shape = shape;
  return view;
}

std::optional<Shape> reshaped_strides(const Shape& from, const Shape& strides, const Shape& to) {
  std::vector<Run> runs = runs_of({.shape = from, .strides = strides}, axis_range(0, static_cast<int>(from.size())));
  if (runs.empty() || product(from).max() == 0) return row_major_strides(to);
  Shape result(to.size());
  size_t next = 0;
  for (size_t axis = to.size(); axis-- > 0;) {
    Run& run = runs[next];
    result[axis] = run.stride;
    run.stride = run.stride * to[axis];
    // The counts are equal, so whatever is left fits the outermost run.
    if (next + 1 == runs.size() || is_one(to[axis])) continue;
    const Dim rest = floor_div(run.size, to[axis]);
    if (!(rest * to[axis] == run.size)) return std::nullopt;
    run.size = rest;
    if (is_one(rest)) ++next;
  }
  return result;
}

std::optional<View> reshaped(View view, const Shape& shape) {
  std::optional<Shape> strides = reshaped_strides(view.shape, view.strides, shape);
  if (!strides) return std::nullopt;
  view.shape = shape, view.strides = std::move(*strides);
  return view;
}

std::vector<Run> runs_of(const View& view, std::span<const int> axes) {
  std::vector<Run> runs;
  Dim divisor = 1;
  for (size_t i = axes.size(); i-- > 0;) {
    const Dim &size = view.shape[axes[i]], &stride = view.strides[axes[i]];
    if (is_one(size)) continue;
    if (!runs.empty() && stride == runs.back().stride * runs.back().size)
      runs.back().size = runs.back().size * size;
    else
      runs.push_back({size, stride, divisor});
    divisor = divisor * size;
  }
  return runs;
}

Dim size_along(const Shape& shape, std::span<const int> axes) {
  Dim size = 1;
  for (const int axis : axes) size = size * shape[axis];
  return size;
}

bool has_aligned_lines(const View& view, int axis, int bytes) {
  const int64_t multiple = std::max(1, bytes / size_of(view.dtype));
  if (!view.offset.is_multiple_of(multiple) || !(is_one(view.shape[axis]) || is_one(view.strides[axis]))) return false;
  for (int other = 0; other < view.rank(); ++other)
    if (other != axis && !is_one(view.shape[other]) && !view.strides[other].is_multiple_of(multiple)) return false;
  return true;
}

}  // namespace tenon
