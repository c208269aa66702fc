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

std::optional<ValueId> share_heads_of(Rewriter& r, const Node& node) {
  if (!node.as<Attention>()) return std::nullopt;
  const Node *keys = repeater_of(r, node.inputs[1]), *values = repeater_of(r, node.inputs[2]);
  if (keys == nullptr || values == nullptr || r[keys->inputs[0]].shape[1] != r[values->inputs[0]].shape[1])
    return std::nullopt;
  std::vector<ValueId> inputs = node.inputs;
  for (const auto& [input, map] : {std::pair(1, keys), std::pair(2, values)}) {
    Shape shape = r.shape(inputs[input]);
    shape[1] = r[map->inputs[0]].shape[1];
    inputs[input] = r.reshape(map->inputs[0], shape);
    r.absorb(*map);
  }
  return r.add(node.op, inputs, r.dtype(node.output()), r.shape(node.output()));
}

}  // namespace

void share_key_heads(Graph& graph) { Rewriter::apply(graph, share_heads_of); }

}  // namespace tenon
