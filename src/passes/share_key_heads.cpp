// attention(q, repeat(k), repeat(v)) -> attention(q, k, v), where a repeat gives each head G times in a row
#include "passes/gpu_passes.h"
#include "passes/rewriter.h"

namespace tenon {
namespace {

/// The map in reshape(broadcast(x)), if that repeats x's heads.
const Node* repeater_of(const Rewriter& r, ValueId repeated) {
  const Node* reshape = r.made_by<Reshape>(repeated);
  const Node* map = r.made_by<Map>(reshape != nullptr ? reshape->inputs[0] : repeated);
  if (map == nullptr || map->inputs.size() != 1 || map->as<Map>()->expr->kind != Expr::Kind::kInput ||
      r.dtype(map->inputs[0]) != r.dtype(repeated))
    return nullptr;
  const Shape &all = r[repeated].shape, &wide = r[map->output()].shape, &own = r[map->inputs[0]].shape;
  if (!all[1].is_constant() || all[1].min() == 0) return nullptr;
  if (wide == all) return own == Shape{all[0], 1, all[2], all[3]} ? map : nullptr;
  const bool repeats = wide.size() == 5 && wide[1].is_constant() && own == Shape{all[0], wide[1], 1, all[2], all[3]} &&
                       wide == Shape{all[0], wide[1], wide[2], all[2], all[3]};
  return repeats ? map : nullptr;
}

/// The operand with each head once.
std::optional<ValueId> without_repeats(Rewriter& r, ValueId repeated) {
  const Node* turn = r.made_by<Transpose>(repeated);
  if (turn != nullptr && turn->as<Transpose>()->perm == std::vector{0, 1, 3, 2}) {
    const std::optional<ValueId> turned = without_repeats(r, turn->inputs[0]);
    return turned ? std::optional(r.transpose(*turned, {0, 1, 3, 2})) : std::nullopt;
  }
  const Node* map = repeater_of(r, repeated);
  if (map == nullptr) return std::nullopt;
  r.absorb(*map);
  Shape shape = r.shape(repeated);
  shape[1] = r[map->inputs[0]].shape[1];
  return r.reshape(map->inputs[0], shape);
}

std::optional<ValueId> share_heads_of(Rewriter& r, const Node& node) {
  if (!node.as<Attention>()) return std::nullopt;
  const std::optional<ValueId> keys = without_repeats(r, node.inputs[1]), values = without_repeats(r, node.inputs[2]);
  if (!keys || !values || r[*keys].shape[1] != r[*values].shape[1]) return std::nullopt;
  std::vector<ValueId> inputs = node.inputs;
  inputs[1] = *keys, inputs[2] = *values;
  return r.add(node.op, inputs, r.dtype(node.output()), r.shape(node.output()));
}

}  // namespace

void share_key_heads(Graph& graph) { Rewriter::apply(graph, share_heads_of); }

}  // namespace tenon
