#include "kernels/codegen/bounds.h"

#include <algorithm>
#include <cmath>

#include "base/tensor.h"
#include "ir/expr_match.h"

namespace tenon {
namespace {

/// Larger constants are not read for their bounds.
constexpr int64_t kMostScannedElements = int64_t{1} << 16;

Bounds around_zero(double magnitude) { return {-magnitude, magnitude}; }
Bounds hull(const Bounds& a, const Bounds& b) { return {std::min(a.least, b.least), std::max(a.greatest, b.greatest)}; }

Bounds bounds_of_type(DType dtype) {
  if (dtype == DType::kF16) return around_zero(65504);
  if (dtype == DType::kF8E4M3) return around_zero(448);
  return size_of(dtype) == 1 ? around_zero(255) : Bounds();
}

Bounds bounds_of_operation(const TapeStep& step, std::span<const TapeStep> tape, std::span<const Bounds> known) {
  const Bounds &a = known[step.operands.front()], &b = known[step.operands.back()];
  // Only a literal caps a value. Beside an infinity, which bounds say nothing of, the other operand would pass whole.
  const auto capped = [&](double Bounds::* end) {
    Bounds bounds = hull(a, b);
    for (const int operand : step.operands)
      if (is_literal(tape[operand].expr)) bounds.*end = tape[operand].expr->real;
    return bounds;
  };
  const auto is_gate_of = [&](int gate, int x) {
    return is_apply(tape[gate].expr, ScalarOp::kSigmoid) && tape[gate].operands[0] == x;
  };
  switch (step.expr->op) {
    case ScalarOp::kAdd: return {a.least + b.least, a.greatest + b.greatest};
    case ScalarOp::kSubtract: return {a.least - b.greatest, a.greatest - b.least};
    case ScalarOp::kMultiply: {
      if (is_gate_of(step.operands[1], step.operands[0])) return {-1, std::max(a.greatest, 0.0)};
      const double magnitude = a.magnitude() * b.magnitude();
      return std::isnan(magnitude) ? Bounds() : around_zero(magnitude);
    }
    case ScalarOp::kDivide:
      return is_literal(step.expr->operands[1]) && b.least != 0 ? around_zero(a.magnitude() / b.magnitude()) : Bounds();
    case ScalarOp::kMin: return capped(&Bounds::greatest);
    case ScalarOp::kMax: return capped(&Bounds::least);
    case ScalarOp::kNegate:
    case ScalarOp::kAbs: return around_zero(a.magnitude());
    case ScalarOp::kSigmoid:
    case ScalarOp::kTanh:
    case ScalarOp::kErf:
    case ScalarOp::kSin:
    case ScalarOp::kCos: return around_zero(1);
    default: return {};
  }
}

}  // namespace

Bounds bounds_of(const View& view) {
  if (!view.constant || view.constant->count() > kMostScannedElements)
    return around_zero(std::min(view.largest, bounds_of_type(view.dtype).greatest));
  Bounds bounds = {0, 0};
  for (const double value : to_doubles(*view.constant))
    if (std::isfinite(value)) bounds = hull(bounds, {value, value});
  return bounds;
}

Bounds bounds_of(const Task& task) {
  const std::vector<TapeStep> tape = to_tape(task.epilogue);
  std::vector<Bounds> known;
  const auto bounds_of_step = [&](const TapeStep& step) -> Bounds {
    const Expr::Data& expr = *step.expr;
    if (!is_float(expr.type)) return bounds_of_type(expr.type);
    switch (expr.kind) {
      case Expr::Kind::kInput:
      case Expr::Kind::kFetch:
        return expr.index == 0 ? around_zero(task.largest_result) : bounds_of(task.sides[expr.index - 1]);
      case Expr::Kind::kConstant: return std::isfinite(expr.real) ? Bounds{expr.real, expr.real} : Bounds{0, 0};
      case Expr::Kind::kCast:
        return size_of(expr.cast_to) > 2 || expr.cast_to == DType::kBF16 ? known[step.operands[0]]
                                                                         : bounds_of_type(expr.cast_to);
      case Expr::Kind::kSelect: return hull(known[step.operands[1]], known[step.operands[2]]);
      case Expr::Kind::kApply: return bounds_of_operation(step, tape, known);
      default: return {};
    }
  };
  for (const TapeStep& step : tape) known.push_back(bounds_of_step(step));
  return known.back();
}

}  // namespace tenon
