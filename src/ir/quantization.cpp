#include "ir/quantization.h"

#include "ir/expr_match.h"

namespace tenon {
namespace {

std::pair<int64_t, int64_t> range_of(DType dtype) {
  const int64_t count = int64_t{1} << 8 * size_of(dtype), least = is_unsigned(dtype) ? 0 : -count / 2;
  return {least, least + count - 1};
}

bool is_bound(const Expr& expr, ScalarOp op, int64_t bound) {
  return is_apply(expr, op) && is_literal(expr->operands[1], static_cast<double>(bound));
}

}  // namespace

Expr nearest(const Expr& x, DType dtype) {
  if (is_float(dtype)) return cast(x, dtype);
  // float32 cannot hold the ends of 32 bits.
  const DType wide = size_of(dtype) == 4 ? DType::kF64 : x.type();
  const auto [least, greatest] = range_of(dtype);
  const Expr whole = cast(apply(ScalarOp::kRound, x), wide);
  return cast(min(max(whole, Expr::integer(least, wide)), Expr::integer(greatest, wide)), dtype);
}

std::optional<Expr> before_nearest(const Expr& expr) {
  if (expr->kind != Expr::Kind::kCast || !is_8_bit_number(expr->cast_to)) return std::nullopt;
  const Expr& capped = expr->operands[0];
  if (capped.type() != DType::kF32) return std::nullopt;
  if (is_float(expr->cast_to)) return capped;
  const auto [least, greatest] = range_of(expr->cast_to);
  if (!is_bound(capped, ScalarOp::kMin, greatest) || !is_bound(capped->operands[0], ScalarOp::kMax, least))
    return std::nullopt;
  const Expr& whole = capped->operands[0]->operands[0];
  return is_apply(whole, ScalarOp::kRound) ? std::optional(whole->operands[0]) : std::nullopt;
}

Expr quantized(const Expr& x, const Expr& scale, const Expr& zero, DType precision, DType dtype) {
  const Expr steps = cast(cast(x, precision) / cast(scale, precision), precision);
  return nearest((is_float(dtype) ? steps : apply(ScalarOp::kRound, steps)) + cast(zero, steps.type()), dtype);
}

Expr dequantized(const Expr& steps, const Expr& scale, const Expr& zero, DType real) {
  const DType wide = is_float(steps.type()) ? steps.type() : DType::kI32;
  return cast(cast(steps, wide) - cast(zero, wide), real) * cast(scale, real);
}

Expr packed_code(int input, std::vector<Expr> position, int bits) {
  if (bits == 8) return Expr::fetch(input, DType::kU8, std::move(position));
  const Expr per_byte = Expr::integer(8 / bits);
  const Expr shift = cast(apply(ScalarOp::kRemainder, position.back(), per_byte) * Expr::integer(bits), DType::kU8);
  position.back() = position.back() / per_byte;
  return apply(ScalarOp::kShiftRight, Expr::fetch(input, DType::kU8, std::move(position)), shift) &
         Expr::integer((1 << bits) - 1, DType::kU8);
}

bool expands_packed_weights(const Expr& expr) {
  bool reads_bytes = false, fetches_scale = false;
  for (const TapeStep& step : to_tape(expr)) {
    const Expr& part = step.expr;
    const bool is_byte = part.type() == DType::kU8 || part.type() == DType::kI8;
    if (is_byte && is_apply(part, ScalarOp::kShiftRight) && part->operands[0]->kind == Expr::Kind::kFetch) return true;
    reads_bytes |= is_byte && (part->kind == Expr::Kind::kFetch || part->kind == Expr::Kind::kInput);
    fetches_scale |= is_float(part.type()) && part->kind == Expr::Kind::kFetch;
  }
  return reads_bytes && fetches_scale;
}

}  // namespace tenon
