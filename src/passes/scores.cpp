#include "passes/scores.h"

#include <algorithm>
#include <cmath>

namespace tenon {
namespace {

using Kind = Expr::Kind;

/// Adding a score to this leaves it as it is, so adding it is the same as filling with it.
constexpr double kAbsorbing = -1e30;
/// Beside a score, one this low gets no weight.
constexpr double kNegligible = -1e4;

/// scale * product + offset.
struct Linear {
  double scale = 1;
  std::optional<Expr> offset;
  bool is_final = false;

  Expr offset_or_zero() const { return offset.value_or(Expr::constant(DType::kF32, 0)); }
};

std::optional<double> literal(const Expr& expr) {
  return expr->kind == Kind::kConstant ? std::optional(expr->real) : std::nullopt;
}

/// `step` has `x` as its operand number `side`, and `other` does not depend on the product.
std::optional<Linear> through_arithmetic(const Expr::Data& step, Linear x, int side) {
  const Expr& other = step.operands[1 - side];
  const std::optional<double> number = literal(other);
  switch (step.op) {
    case ScalarOp::kAdd: return Linear{x.scale, x.offset ? *x.offset + other : other};
    case ScalarOp::kSubtract:
      if (side == 1) return std::nullopt;
      return Linear{x.scale, x.offset_or_zero() - other};
    case ScalarOp::kMultiply:
    case ScalarOp::kDivide:
      if (!number || !(*number > 0) || !std::isfinite(*number) || (side == 1 && step.op == ScalarOp::kDivide))
        return std::nullopt;
      x.scale = step.op == ScalarOp::kDivide ? x.scale / *number : x.scale * *number;
      if (x.offset) x.offset = apply(step.op, *x.offset, other);
      return x;
    case ScalarOp::kMax:
      if (!number || !(*number <= kAbsorbing)) return std::nullopt;
      if (x.offset) x.offset = max(*x.offset, other);
      return x;
    default: return std::nullopt;
  }
}

std::optional<Linear> through_fill(const Expr::Data& step, const Linear& x, int side) {
  const std::optional<double> fill = side == 0 ? std::nullopt : literal(step.operands[3 - side]);
  if (!fill || !(*fill <= kNegligible)) return std::nullopt;
  // A row that is all filled has equal weights. Adding a mild fill would lose that, so a harsher one stands in.
  const bool is_mild = *fill > kAbsorbing;
  if (is_mild && x.offset) return std::nullopt;
  const Expr kept = x.offset_or_zero(), hidden = kept.like(is_mild ? kAbsorbing : *fill);
  return Linear{x.scale, side == 1 ? select(step.operands[0], kept, hidden) : select(step.operands[0], hidden, kept),
                is_mild};
}

std::optional<Linear> through_step(const Expr::Data& step, Linear x, int side) {
  if (step.kind == Kind::kCast && step.type == DType::kF32) {
    if (x.offset && !x.is_final) x.offset = cast(*x.offset, step.cast_to);
    return x;
  }
  if (x.is_final) return std::nullopt;
  if (step.kind == Kind::kSelect) return through_fill(step, x, side);
  return step.kind == Kind::kApply && step.operands.size() == 2 ? through_arithmetic(step, x, side) : std::nullopt;
}

}  // namespace

bool are_too_many_scores(const Shape& shape) {
  double count = 1;
  for (const Dim& size : shape) count *= static_cast<double>(size.max());
  return count > 0x1p28;
}

std::optional<Scores> scores_after(Rewriter& r, const Node& map, ValueId x, const Scores& scores) {
  // The mask so far takes the place of x among the inputs.
  std::vector<std::optional<Linear>> forms;
  for (const auto& [expr, operands] : to_tape(map.as<Map>()->expr)) {
    const auto depends = [&](int step) { return forms[step].has_value(); };
    const auto operand = std::ranges::find_if(operands, depends);
    std::optional<Linear> form;
    if ((expr->kind == Kind::kInput || expr->kind == Kind::kFetch) && map.inputs[expr->index] == x) {
      if (expr->kind == Kind::kFetch) return std::nullopt;
      form = {scores.scale, scores.mask ? std::optional(expr) : std::nullopt, scores.is_final};
    } else if (operand != operands.end()) {
      if (std::ranges::count_if(operands, depends) > 1) return std::nullopt;
      form = through_step(*expr, *forms[*operand], static_cast<int>(operand - operands.begin()));
      if (!form) return std::nullopt;
    }
    forms.push_back(form);
  }
  if (!forms.back()) return std::nullopt;
  const auto& [scale, offset, is_final] = *forms.back();
  if (!offset) return Scores{scale};
  std::vector<ValueId> inputs = map.inputs;
  if (scores.mask) std::ranges::replace(inputs, x, *scores.mask);
  return Scores{scale, smallest_map(r, *offset, inputs, r.shape(map.output())), is_final};
}

ValueId smallest_map(Rewriter& r, const Expr& expr, const std::vector<ValueId>& inputs, const Shape& shape) {
  if (expr->kind == Kind::kInput) return inputs[expr->index];
  Shape smallest(shape.size(), 1);
  std::vector<ValueId> used;
  const Expr renumbered = rewrite(expr, [&](const Expr& part) {
    if (part->kind == Kind::kIndex) smallest[part->index] = shape[part->index];
    if (part->kind != Kind::kInput && part->kind != Kind::kFetch) return part;
    const ValueId id = inputs[part->index];
    if (part->kind == Kind::kInput) smallest = broadcast_shapes(smallest, r[id].shape);
    Expr::Data data = *part;
    data.index = static_cast<int>(std::ranges::find(used, id) - used.begin());
    if (data.index == std::ssize(used)) used.push_back(id);
    return Expr(std::move(data));
  });
  return r.add(Map{renumbered}, used, expr.type(), smallest);
}

}  // namespace tenon
