// mean(dequantize(x)) -> dequantize(mean(x)), for 8-bit integers with one scale
//
// Other quantisers round the input of a global pooling too, which would then be stored a second time as floats.
#include <algorithm>

#include "ir/expr_match.h"
#include "passes/gpu_passes.h"
#include "passes/rewriter.h"

namespace tenon {
namespace {

bool is_widened_step(const Expr& expr) {
  return expr->kind == Expr::Kind::kCast && expr->cast_to == DType::kF32 &&
         expr->operands[0]->kind == Expr::Kind::kInput && is_integer(expr->operands[0].type()) &&
         is_8_bit_number(expr->operands[0].type());
}

/// Whether it is (step - zero) * scale, or a part of that.
bool only_shifts_and_scales(const Expr& expr) {
  const bool is_affine = is_apply(expr, ScalarOp::kMultiply) || is_apply(expr, ScalarOp::kSubtract);
  return is_affine ? is_literal(expr->operands[1]) && only_shifts_and_scales(expr->operands[0]) : is_widened_step(expr);
}

std::optional<ValueId> average_before_scaling(Rewriter& r, const Node& node) {
  const auto* mean = node.as<Reduce>();
  const Node* const map = mean && mean->reduction == Reduction::kMean ? r.made_by<Map>(node.inputs[0]) : nullptr;
  if (map == nullptr || map->inputs.size() != 1 || !only_shifts_and_scales(map->as<Map>()->expr)) return std::nullopt;
  const Shape shape = r.shape(map->inputs[0]);
  if (shape != r.shape(map->output()) ||
      std::ranges::any_of(mean->axes, [&](int axis) { return shape[axis].min() == 0; }))
    return std::nullopt;
  const Expr scaled = rewrite(map->as<Map>()->expr, [](const Expr& part) {
    return is_widened_step(part) ? Expr::input(0, DType::kF32) : part;
  });
  const ValueId steps = r.add(node.op, map->inputs, DType::kF32, r.shape(node.output()));
  return r.add(Map{scaled}, {steps}, r.dtype(node.output()), r.shape(node.output()));
}

}  // namespace

bool average_steps(Graph& graph) { return Rewriter::apply(graph, average_before_scaling); }

}  // namespace tenon
