#include "onnx/narrow.h"

#include "ir/quantization.h"
#include "onnx/operators/common.h"

namespace tenon::onnx {

Expr Codes::at(int input, std::vector<Expr> position) const {
  if (packing == Packing::kNone) return Expr::fetch(input, dtype, std::move(position));
  if (packing == Packing::kFlat) {
    Expr flat = Expr::integer(0);
    for (size_t axis = 0; axis < shape.size(); ++axis) flat = flat * Expr::size(shape[axis]) + position[axis];
    position = {flat};
  }
  Expr code = packed_code(input, std::move(position), bits);
  if (is_unsigned(dtype)) return code;
  const Expr sign = Expr::integer(1 << (bits - 1), dtype);
  return apply(ScalarOp::kXor, cast(code, dtype), sign) - sign;
}

ValueId Codes::unpacked(Builder& builder) const {
  if (packing == Packing::kNone) return stored;
  return builder.add(Map{at(0, indices(0, static_cast<int>(shape.size())))}, {stored}, dtype, shape);
}

std::optional<Codes> narrow_type(int64_t element_type) {
  switch (element_type) {
    case 21: return Codes{.dtype = DType::kU8, .bits = 4};
    case 22: return Codes{.dtype = DType::kI8, .bits = 4};
    case 25: return Codes{.dtype = DType::kU8, .bits = 2};
    case 26: return Codes{.dtype = DType::kI8, .bits = 2};
    default: return std::nullopt;
  }
}

}  // namespace tenon::onnx
