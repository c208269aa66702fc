#include "kernels/codegen/ranges.h"

#include <algorithm>
#include <cmath>

#include "base/tensor.h"
#include "ir/expr_match.h"

namespace tenon {
namespace {

using KnownRange = std::optional<IntegerRange>;

KnownRange spanning(std::initializer_list<int64_t> ends) {
  const auto [least, greatest] = std::minmax(ends);
  return least > INT32_MIN && greatest <= INT32_MAX ? KnownRange({least, greatest}) : std::nullopt;
}

KnownRange range_of_type(DType dtype) {
  if (dtype == DType::kBool) return IntegerRange{0, 1};
  if (!is_integer(dtype) || size_of(dtype) > 2) return std::nullopt;
  const int64_t count = int64_t{1} << (8 * size_of(dtype));
  return is_unsigned(dtype) ? IntegerRange{0, count - 1} : IntegerRange{-count / 2, count / 2 - 1};
}

KnownRange range_of_side(const View& side) {
  constexpr int64_t kMostScanned = int64_t{1} << 16;
  if (!side.constant || side.constant->count() > kMostScanned || side.dtype == DType::kU64)
    return range_of_type(side.dtype);
  int64_t least = 0, greatest = 0;  // An empty tensor gives zero.
  for (const int64_t element : to_integers(*side.constant))
    least = std::min(least, element), greatest = std::max(greatest, element);
  return spanning({least, greatest});
}

/// Of the whole part of a float that is held between two literals. NaN becomes 0.
KnownRange range_of_clamped(const Expr& real) {
  if (!is_apply(real, ScalarOp::kMin) || !is_apply(real->operands[0], ScalarOp::kMax)) return std::nullopt;
  const Expr &low = real->operands[0]->operands[1], &high = real->operands[1];
  const auto is_small = [](const Expr& end) { return is_literal(end) && std::abs(end->real) <= 0x1p30; };
  return is_small(low) && is_small(high)
             ? spanning({0, static_cast<int64_t>(low->real), static_cast<int64_t>(high->real)})
             : std::nullopt;
}

KnownRange range_of_operation(ScalarOp op, const IntegerRange& a, const IntegerRange& b) {
  const bool divides = a.least >= 0 && b.least > 0;
  switch (op) {
    case ScalarOp::kAdd: return spanning({a.least + b.least, a.greatest + b.greatest});
    case ScalarOp::kSubtract: return spanning({a.least - b.greatest, a.greatest - b.least});
    case ScalarOp::kMultiply:
      return spanning({a.least * b.least, a.least * b.greatest, a.greatest * b.least, a.greatest * b.greatest});
    case ScalarOp::kDivide: return divides ? spanning({a.least / b.greatest, a.greatest / b.least}) : std::nullopt;
    case ScalarOp::kRemainder:
    case ScalarOp::kModulo: return divides ? spanning({0, std::min(a.greatest, b.greatest - 1)}) : std::nullopt;
    case ScalarOp::kMin: return spanning({std::min(a.least, b.least), std::min(a.greatest, b.greatest)});
    case ScalarOp::kMax: return spanning({std::max(a.least, b.least), std::max(a.greatest, b.greatest)});
    default: return std::nullopt;
  }
}

}  // namespace

std::vector<KnownRange> ranges_of(const Task& task, std::span<const TapeStep> tape) {
  std::vector<KnownRange> known;
  const auto range_of_step = [&](const TapeStep& step) -> KnownRange {
    const Expr::Data& expr = *step.expr;
    const auto operand = [&](size_t place) { return known[step.operands[place]]; };
    if (is_float(expr.type)) return std::nullopt;
    if (expr.kind == Expr::Kind::kInput || expr.kind == Expr::Kind::kFetch)
      return expr.index == 0 ? range_of_type(expr.type) : range_of_side(task.sides[expr.index - 1]);
    if (is_apply(step.expr, ScalarOp::kLess) && operand(0) && operand(1) && operand(0)->least >= operand(1)->greatest)
      return IntegerRange{0, 0};
    // Narrower arithmetic wraps.
    if (expr.type != DType::kI64) return range_of_type(expr.type);
    switch (expr.kind) {
      case Expr::Kind::kIndex: return spanning({0, std::max<int64_t>(task.output.shape[expr.index].max() - 1, 0)});
      case Expr::Kind::kSize: return spanning({expr.size.min(), expr.size.max()});
      case Expr::Kind::kConstant: return spanning({expr.integer});
      case Expr::Kind::kCast:
        return expr.operands[0].type() == DType::kF32 ? range_of_clamped(expr.operands[0]) : operand(0);
      case Expr::Kind::kSelect:
        if (operand(0)->greatest == 0) return operand(2);
        if (!operand(1) || !operand(2)) return std::nullopt;
        return spanning({operand(1)->least, operand(1)->greatest, operand(2)->least, operand(2)->greatest});
      default:
        if (step.operands.size() != 2 || !operand(0) || !operand(1)) return std::nullopt;
        return range_of_operation(expr.op, *operand(0), *operand(1));
    }
  };
  for (const TapeStep& step : tape) known.push_back(range_of_step(step));
  return known;
}

}  // namespace tenon
