// A model's own cast of floats to float32. Where they are float32 already it changes nothing, but it still says what
// the model's author wants computed in float32. The import keeps it as a Reshape to the same shape, which nothing else
// makes and which `optimize` drops.
#pragma once

#include "ir/builder.h"

namespace tenon {

inline ValueId cast_to_float32(Builder& builder, ValueId x) {
  const Value value = builder.graph()[x];
  if (value.dtype != DType::kF32 || value.constant) return builder.cast(x, DType::kF32);
  return builder.add(Reshape{}, {x}, value.dtype, value.shape);
}

/// Whether a node of an imported graph does no more than such a cast does.
inline bool is_float32_cast(const Graph& graph, const Node& node) {
  const Map* const map = node.as<Map>();
  if (node.inputs.size() != 1 || !(node.as<Reshape>() || (map != nullptr && map->expr->kind == Expr::Kind::kInput)))
    return false;
  const Value &from = graph[node.inputs[0]], &to = graph[node.output()];
  const bool is_narrow = from.dtype == DType::kF16 || from.dtype == DType::kBF16;
  return to.dtype == DType::kF32 && from.shape == to.shape && (map == nullptr || is_narrow);
}

}  // namespace tenon
