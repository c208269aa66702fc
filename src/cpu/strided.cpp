#include "cpu/strided.h"

#include <algorithm>
#include <array>

#include "base/arithmetic.h"
#include "cpu/compute.h"
#include "ir/graph.h"

namespace tenon::cpu {

std::vector<int64_t> row_major_strides(std::span<const int64_t> shape) {
  std::vector<int64_t> strides(shape.size());
  int64_t stride = element_count(shape) == 0 ? 0 : 1;
  for (size_t axis = shape.size(); axis-- > 0; stride *= shape[axis]) strides[axis] = stride;
  return strides;
}

std::vector<int> with_axes_last(int rank, std::span<const int> axes) {
  std::vector<int> perm;
  for (int axis = 0; axis < rank; ++axis)
    if (std::ranges::count(axes, axis) == 0) perm.push_back(axis);
  for (const int axis : axes) perm.push_back(axis);
  return perm;
}

StridedView::StridedView(Tensor source, std::vector<int64_t> shape, std::span<const int64_t> strides, int64_t offset)
    : source_(std::move(source)), shape_(std::move(shape)), offset_(offset) {
  int64_t lowest = offset, highest = offset;
  for (size_t axis = shape_.size(); axis-- > 0;) {
    if (shape_[axis] == 1) continue;
    (strides[axis] < 0 ? lowest : highest) += (shape_[axis] - 1) * strides[axis];
    if (!axes_.empty() && strides[axis] == axes_.back().size * axes_.back().stride) {
      axes_.back().size *= shape_[axis];
    } else {
      axes_.push_back({shape_[axis], strides[axis]});
    }
  }
  if (axes_.empty()) axes_.push_back({1, 1});
  TENON_ASSERT(lowest >= 0 && highest < source_.count() && std::ssize(axes_) <= kMaxRank);
}

StridedView StridedView::broadcast(const Tensor& source, std::vector<int64_t> shape) {
  std::vector<int64_t> strides = row_major_strides(source.shape());
  for (int axis = 0; axis < source.rank(); ++axis)
    if (source.shape()[axis] == 1) strides[axis] = 0;
  return {source, std::move(shape), strides};
}

StridedView StridedView::transposed(const Tensor& source, std::span<const int> perm) {
  const std::vector<int64_t> source_strides = row_major_strides(source.shape());
  std::vector<int64_t> shape, strides;
  for (const int axis : perm) {
    shape.push_back(source.shape()[axis]);
    strides.push_back(source_strides[axis]);
  }
  return {source, std::move(shape), strides};
}

bool StridedView::is_identity() const {
  return axes_.size() == 1 && axes_[0].stride == 1 && axes_[0].size == source_.count();
}

template <class T>
void StridedView::read_as(int64_t first, int64_t count, T* to) const {
  const T* source = reinterpret_cast<const T*>(source_.data());
  std::array<int64_t, kMaxRank> position{};
  int64_t row_offset = offset_;
  for (size_t axis = 0; axis < axes_.size(); ++axis) {
    position[axis] = first % axes_[axis].size;
    first /= axes_[axis].size;
    if (axis > 0) row_offset += position[axis] * axes_[axis].stride;
  }
  const auto [row_size, stride] = axes_[0];
  for (int64_t column = position[0]; count > 0; column = 0) {
    const int64_t length = std::min(count, row_size - column);
    const T* from = source + (row_offset + column * stride);
    if (stride == 0) {
      std::fill_n(to, length, *from);
    } else if (stride == 1) {
      std::copy_n(from, length, to);
    } else {
      for (int64_t i = 0; i < length; ++i) to[i] = from[i * stride];
    }
    to += length;
    count -= length;
    for (size_t axis = 1; axis < axes_.size(); ++axis) {
      row_offset += axes_[axis].stride;
      if (++position[axis] < axes_[axis].size) break;
      row_offset -= position[axis] * axes_[axis].stride;
      position[axis] = 0;
    }
  }
}

void StridedView::read(int64_t first, int64_t count, std::byte* to) const {
  switch (size_of(source_.dtype())) {
    case 1: return read_as(first, count, reinterpret_cast<uint8_t*>(to));
    case 2: return read_as(first, count, reinterpret_cast<uint16_t*>(to));
    case 4: return read_as(first, count, reinterpret_cast<uint32_t*>(to));
    default: return read_as(first, count, reinterpret_cast<uint64_t*>(to));
  }
}

Tensor StridedView::to_tensor() const {
  if (is_identity()) return source_.reshaped(shape_);
  Tensor result = Tensor::uninitialized(source_.dtype(), shape_);
  const int element_bytes = size_of(result.dtype());
  parallel_pieces(result.count(), 1,
                  [&](int64_t first, int64_t count) { read(first, count, result.data() + first * element_bytes); });
  return result;
}

}  // namespace tenon::cpu
