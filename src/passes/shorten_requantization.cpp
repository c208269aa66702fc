// g(quantize(f(a)), b) -> two maps, where a and b come from different kernels, so that f(a) is stored in 8 bits
// quantize((product + r * k) * c) -> quantize(product' + r * k'), with c in the scaled product's scale and bias
// quantize(max(x, 0)) -> quantize(x), for uint8 with no zero point
#include <algorithm>

#include "base/tensor.h"
#include "ir/expr_match.h"
#include "ir/quantization.h"
#include "passes/editing.h"
#include "passes/gpu_passes.h"
#include "passes/rewriter.h"

namespace tenon {
namespace {

using Kind = Expr::Kind;

bool reads(const Expr& expr, int input) { return expr->kind == Kind::kInput && expr->index == input; }

/// The map's inputs that are the results of products, and that nothing else reads.
std::vector<int> products_into(const Rewriter& r, const Node& map) {
  std::vector<int> inputs;
  for (int i = 0; i < std::ssize(map.inputs); ++i) {
    const ValueId x = map.inputs[i];
    if ((r.made_by<Conv>(x) || r.made_by<MatMul>(x)) && r.sole_reader(x) && r[x].shape == r[map.output()].shape)
      inputs.push_back(i);
  }
  return inputs;
}

/// A quantisation of one input alone, which is that input's only use.
std::optional<Expr> quantization_of(const Expr& whole, int input) {
  for (const TapeStep& step : to_tape(whole)) {
    if (!before_nearest(step.expr)) continue;
    const std::vector<TapeStep> own = to_tape(step.expr);
    const auto is_foreign = [&](const TapeStep& part) {
      return part.expr->kind == Kind::kFetch || (part.expr->kind == Kind::kInput && !reads(part.expr, input));
    };
    if (std::ranges::none_of(own, is_foreign) && mentions(step.expr, Kind::kInput)) return step.expr;
  }
  return std::nullopt;
}

std::optional<ValueId> split_off_quantization(Rewriter& r, const Node& node, const std::vector<int>& depths) {
  std::vector<int> products = node.as<Map>() ? products_into(r, node) : std::vector<int>();
  if (products.size() < 2) return std::nullopt;
  // The product with the shorter history is ready first, so it is the one to store.
  std::ranges::sort(products, {}, [&](int input) { return depths[node.inputs[input]]; });
  for (const int input : std::span(products).first(products.size() - 1)) {
    const std::optional<Expr> inner = quantization_of(node.as<Map>()->expr, input);
    if (!inner) continue;
    const std::string text = to_string(*inner);
    const int stored = static_cast<int>(node.inputs.size());
    const Expr outer = rewrite(node.as<Map>()->expr, [&](const Expr& part) {
      return part->kind == Kind::kCast && to_string(part) == text ? Expr::input(stored, (*inner)->cast_to) : part;
    });
    if (std::ranges::any_of(to_tape(outer), [&](const TapeStep& step) {
          return (step.expr->kind == Kind::kInput || step.expr->kind == Kind::kFetch) && step.expr->index == input;
        }))
      continue;
    const ValueId x = node.inputs[input];
    const auto renumbered = [](const Expr& expr, int from, int to, DType dtype) {
      return rewrite(expr, [&](const Expr& part) { return reads(part, from) ? Expr::input(to, dtype) : part; });
    };
    std::vector<ValueId> inputs = node.inputs;
    inputs[input] = r.add(Map{renumbered(*inner, input, 0, r.dtype(x))}, {x}, (*inner)->cast_to, r.shape(x));
    r.graph().nodes.back().origins = r.producer(x)->origins;
    return r.add(Map{renumbered(outer, stored, input, (*inner)->cast_to)}, inputs, r.dtype(node.output()), r.shape(x));
  }
  return std::nullopt;
}

/// `expr` times a positive `factor`, if the product's result, which is `input`, comes already multiplied. Nothing if a
/// part needs that result as it was.
std::optional<Expr> times(const Expr& expr, float factor, int input) {
  if (reads(expr, input)) return expr;
  if (is_literal(expr)) return expr.like(expr->real * factor);
  const bool commutes =
      is_apply(expr, ScalarOp::kAdd) || is_apply(expr, ScalarOp::kMax) || is_apply(expr, ScalarOp::kMin);
  // The bound keeps the time linear where parts are shared.
  if (commutes && expr->depth < 10) {
    const std::optional<Expr> left = times(expr->operands[0], factor, input),
                              right = times(expr->operands[1], factor, input);
    return left && right ? std::optional(apply(expr->op, *left, *right)) : std::nullopt;
  }
  if (std::ranges::any_of(to_tape(expr), [&](const TapeStep& step) { return reads(step.expr, input); }))
    return std::nullopt;
  if (is_apply(expr, ScalarOp::kMultiply) && is_literal(expr->operands[1]))
    return expr->operands[0] * expr.like(expr->operands[1]->real * factor);
  return expr * expr.like(factor);
}

ValueId multiplied(Rewriter& r, ValueId constant, float factor) {
  std::vector<double> values = to_doubles(*r[constant].constant);
  for (double& value : values) value *= factor;
  return r.constant(tensor_from_doubles(DType::kF32, r[constant].constant->shape(), values));
}

std::optional<ValueId> fold_output_scale(Rewriter& r, const Node& node) {
  const std::optional<Expr> steps = node.as<Map>() ? before_nearest(node.as<Map>()->expr) : std::nullopt;
  if (!steps || !is_apply(*steps, ScalarOp::kMultiply) || !is_literal((*steps)->operands[1])) return std::nullopt;
  const auto factor = static_cast<float>((*steps)->operands[1]->real);
  const std::vector<int> products = products_into(r, node);
  if (products.size() != 1 || factor <= 0 || mentions(*steps, Kind::kFetch)) return std::nullopt;
  const int input = products[0];
  const Node& product = *r.producer(node.inputs[input]);
  if (!product.is_scaled_product() || !r[*product.bias()].constant || !r[*product.scale()].constant)
    return std::nullopt;

  const std::optional<Expr> folded = times((*steps)->operands[0], factor, input);
  if (!folded) return std::nullopt;
  Expr scaled = *folded;
  const DType dtype = node.as<Map>()->expr->cast_to;
  if (dtype == DType::kU8 && is_apply(scaled, ScalarOp::kMax) && is_literal(scaled->operands[1]) &&
      scaled->operands[1]->real == 0)
    scaled = Expr(scaled->operands[0]);

  std::vector<ValueId> operands = product.inputs, inputs = node.inputs;
  for (const int term : {kBiasInput, kScaleInput}) operands[term] = multiplied(r, operands[term], factor);
  inputs[input] = r.add(product.op, operands, r.dtype(product.output()), r.shape(product.output()));
  r.graph().nodes.back().origins = product.origins;
  return r.add(Map{nearest(scaled, dtype)}, inputs, r.dtype(node.output()), r.shape(node.output()));
}

}  // namespace

void shorten_requantization(Graph& graph) {
  const std::vector<int> depths = depths_of(graph);
  Rewriter::apply(graph, [&](Rewriter& r, const Node& node) { return split_off_quantization(r, node, depths); });
  Rewriter::apply(graph, fold_output_scale);
}

}  // namespace tenon
