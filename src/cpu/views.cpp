// The primitives that only move elements.
#include <cstring>

#include "base/arithmetic.h"
#include "cpu/compute.h"
#include "cpu/strided.h"

namespace tenon::cpu {

Tensor compute(const Reshape&, const Call& call) { return call.inputs[0].reshaped(call.shape); }

Tensor compute(const Transpose& op, const Call& call) {
  return StridedView::transposed(call.inputs[0], op.perm).to_tensor();
}

Tensor compute(const Slice& op, const Call& call) {
  std::vector<int64_t> strides = row_major_strides(call.inputs[0].shape());
  int64_t offset = 0;
  for (size_t axis = 0; axis < strides.size(); ++axis) {
    offset += op.starts[axis].evaluate(call.symbol_values) * strides[axis];
    // A step that is never taken may be of any size.
    if (call.shape[axis] > 1) strides[axis] *= op.steps[axis];
  }
  return StridedView(call.inputs[0], call.shape, strides, offset).to_tensor();
}

Tensor compute(const Concat& op, const Call& call) {
  Tensor result = Tensor::uninitialized(call.dtype, call.shape);
  const int64_t rows = element_count(std::span(call.shape).first(op.axis));
  const size_t row_bytes = result.size_bytes() / rows;
  std::byte* to = result.data();
  for (const Tensor& part : call.inputs) {
    if (part.count() == 0) continue;
    const size_t part_bytes = part.size_bytes() / rows;
    parallel_pieces(rows, part.count() / rows, [&](int64_t first, int64_t count) {
      for (int64_t row = first; row < first + count; ++row)
        std::memcpy(to + row * row_bytes, part.data() + row * part_bytes, part_bytes);
    });
    to += part_bytes;
  }
  return result;
}

}  // namespace tenon::cpu
