// matmul(norm(x) * g + h, w, b) -> matmul(norm(x), g * w, h w + b), for constants g and h along the last axis
//
// The norm's kernel then reads nothing but x.
#include <algorithm>

#include "ir/expr_match.h"
#include "passes/gpu_passes.h"
#include "passes/rewriter.h"

namespace tenon {
namespace {

struct Affine {
  ValueId x, scale;
  std::optional<ValueId> shift;
};

std::optional<Affine> as_affine_of_norm(const Rewriter& r, const Node& map) {
  const auto input_of = [&](const Expr& part) {
    return part->kind == Expr::Kind::kInput ? std::optional(map.inputs[part->index]) : std::nullopt;
  };
  const auto is_line = [&](std::optional<ValueId> id) {
    return id && r[*id].constant && r[*id].shape.back() == r[map.output()].shape.back() &&
           product(r[*id].shape) == r[*id].shape.back();
  };
  const Expr& whole = map.as<Map>()->expr;
  const bool shifts = is_apply(whole, ScalarOp::kAdd);
  const Expr& scaled = shifts ? whole->operands[0] : whole;
  if (!is_apply(scaled, ScalarOp::kMultiply) || whole.type() != DType::kF32) return std::nullopt;
  std::optional<ValueId> x = input_of(scaled->operands[0]), scale = input_of(scaled->operands[1]);
  if (is_line(x)) std::swap(x, scale);
  const std::optional<ValueId> shift = shifts ? input_of(whole->operands[1]) : std::nullopt;
  if (!x || !r.made_by<Norm>(*x) || r[*x].shape != r[map.output()].shape || !is_line(scale) ||
      (shifts && !is_line(shift)))
    return std::nullopt;
  return Affine{*x, scale.value(), shift};
}

/// Weights that give a score for each word may be the table of embeddings, which is stored once while they stay so.
bool may_be_tied(const Graph& graph, const Dim& depth, const Dim& columns) {
  const Shape table = {columns, depth};
  return columns.min() > 8 * depth.max() &&
         std::ranges::any_of(graph.values, [&](const Value& value) { return value.constant && value.shape == table; });
}

std::optional<ValueId> fold_scales(Rewriter& r, const Node& node, const Precisions& precisions) {
  const Node* const map = node.as<MatMul>() && !node.is_scaled_product() ? r.made_by<Map>(node.inputs[0]) : nullptr;
  const auto is_known = [&](ValueId id) { return r[id].constant.has_value(); };
  if (map == nullptr || r.sole_reader(map->output()) != &node ||
      !std::all_of(node.inputs.begin() + 1, node.inputs.end(), is_known) ||
      precisions.asked_of(map->origins) != precisions.asked_of(node.origins))
    return std::nullopt;
  const std::optional<Affine> affine = as_affine_of_norm(r, *map);
  const Shape shape = r.shape(node.inputs[1]);
  const Dim &depth = shape[shape.size() - 2], &columns = shape.back();
  if (!affine || product(shape) != depth * columns || r.dtype(affine->x) != r.dtype(map->output()) ||
      may_be_tied(r.graph(), depth, columns))
    return std::nullopt;

  const auto wide = [&](ValueId id, const Shape& to) { return r.reshape(r.cast(id, DType::kF32), to); };
  const ValueId weights = wide(node.inputs[1], {depth, columns});
  const ValueId scaled = r.elementwise({weights, wide(affine->scale, {depth, 1})}, [](auto v) { return v[0] * v[1]; });
  std::vector<ValueId> inputs = node.inputs;
  inputs[0] = affine->x, inputs[1] = r.reshape(scaled, shape);
  if (affine->shift) {
    std::vector<ValueId> operands = {wide(*affine->shift, {1, depth}), weights};
    if (node.bias()) operands.push_back(wide(*node.bias(), {columns}));
    inputs.resize(kBiasInput);
    inputs.push_back(r.reshape(r.add(MatMul{}, operands, DType::kF32, {1, columns}), {columns}));
  }
  return r.add(node.op, inputs, r.dtype(node.output()), r.shape(node.output()));
}

}  // namespace

bool fold_norm_scales(Graph& graph, const Precisions& precisions) {
  return Rewriter::apply(graph, [&](Rewriter& r, const Node& node) { return fold_scales(r, node, precisions); });
}

}  // namespace tenon
