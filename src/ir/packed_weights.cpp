#include "ir/packed_weights.h"

namespace tenon {

Expr PackedWeights::formula() const {
  const Expr column = Expr::index(0), place = Expr::index(1), two = Expr::integer(2);
  const auto of_block = [&](int input, DType dtype) {
    return cast(Expr::fetch(input, dtype, {column, place / Expr::integer(block)}), DType::kF32);
  };
  Expr code = Expr::fetch(kCodes, DType::kU8, {column, bits == 8 ? place : place / two});
  if (bits == 4) {
    const Expr shift = cast(apply(ScalarOp::kRemainder, place, two) * Expr::integer(4), DType::kU8);
    code = apply(ScalarOp::kShiftRight, code, shift) & Expr::integer(15, DType::kU8);
  }
  return (cast(code, DType::kF32) - of_block(kZeros, DType::kU8)) * of_block(kScales, DType::kF16);
}

}  // namespace tenon
