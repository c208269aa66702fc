// What the primitives that work along one axis share.
#pragma once

#include <span>

#include "base/arithmetic.h"

namespace tenon::cpu {

/// The lines along one axis of a dense tensor. They have the same numbers in tensors that differ only on that axis.
struct Lines {
  Lines(std::span<const int64_t> shape, int axis)
      : length(shape[axis]),
        stride(element_count(shape.subspan(axis + 1))),
        count(element_count(shape.first(axis)) * stride) {}

  int64_t offset(int64_t line, int64_t i) const { return (line / stride * length + i) * stride + line % stride; }

  int64_t length;
  int64_t stride;
  int64_t count;
};

}  // namespace tenon::cpu
