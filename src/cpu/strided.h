#pragma once

#include <span>
#include <vector>

#include "base/tensor.h"

namespace tenon::cpu {

/// In elements. All zero for an empty shape, whose other sizes may be too large to multiply.
std::vector<int64_t> row_major_strides(std::span<const int64_t> shape);

/// The permutation that puts `axes` after all the others.
std::vector<int> with_axes_last(int rank, std::span<const int> axes);

/// A tensor's elements in another order: position p of `shape` is element offset + p . strides.
class StridedView {
 public:
  /// `shape` must not be empty of elements.
  StridedView(Tensor source, std::vector<int64_t> shape, std::span<const int64_t> strides, int64_t offset = 0);
  static StridedView broadcast(const Tensor& source, std::vector<int64_t> shape);
  static StridedView transposed(const Tensor& source, std::span<const int> perm);

  /// Whether the view is the source's elements in their own order.
  bool is_identity() const;
  /// Copies `count` elements, from the view's row-major position `first`.
  void read(int64_t first, int64_t count, std::byte* to) const;
  /// Shares the source's elements if it can.
  Tensor to_tensor() const;

 private:
  struct Axis {
    int64_t size;
    int64_t stride;
  };

  template <class T>
  void read_as(int64_t first, int64_t count, T* to) const;

  Tensor source_;
  std::vector<int64_t> shape_;
  int64_t offset_;
  std::vector<Axis> axes_;  ///< Innermost first, with neighbours merged where they can be. At least one.
};

}  // namespace tenon::cpu
