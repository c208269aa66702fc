// reshape(reshape(x)) -> reshape(x)
// transpose(transpose(x)) -> transpose(x)
// transpose(x) that moves only axes of size 1 -> reshape(x)
// concat(x, empty, y) -> concat(x, y)
// a node that copies x -> x
#include <algorithm>
#include <numeric>

#include "passes/passes.h"

namespace tenon {
namespace {

bool keeps_order(const Transpose& transpose, const Shape& input) {
  std::vector<int> moved = transpose.perm;
  std::erase_if(moved, [&](int axis) { return input[axis] == 1; });
  return std::is_sorted(moved.begin(), moved.end());
}

void shorten(const Graph& graph, const Uses& uses, Node& node) {
  const auto producer = [&] {
    const int index = uses.producer[node.inputs[0]];
    return index < 0 ? nullptr : &graph.nodes[index];
  };
  if (auto* transpose = node.as<Transpose>()) {
    if (const Node* first = producer(); first != nullptr && first->as<Transpose>() != nullptr) {
      for (int& axis : transpose->perm) axis = first->as<Transpose>()->perm[axis];
      node.inputs = first->inputs;
    }
    if (keeps_order(*transpose, graph[node.inputs[0]].shape)) node.op = Reshape{};
  }
  if (node.as<Reshape>() != nullptr) {
    if (const Node* first = producer(); first != nullptr && first->as<Reshape>() != nullptr)
      node.inputs = first->inputs;
  }
  if (const auto* concat = node.as<Concat>(); concat != nullptr && graph[node.output()].shape[concat->axis] != 0)
    std::erase_if(node.inputs, [&](ValueId id) { return graph[id].shape[concat->axis] == 0; });
}

/// The input whose elements the node gives in their order, provided that the two have one shape and type.
std::optional<ValueId> passed_through(const Node& node) {
  if (const auto* map = node.as<Map>())
    return map->expr->kind == Expr::Kind::kInput ? std::optional(node.inputs[map->expr->index]) : std::nullopt;
  const auto* slice = node.as<Slice>();
  const auto* pool = node.as<Pool>();
  const auto is_point = [](const WindowAxis& axis) { return axis.size == 1 && axis.stride == 1; };
  const bool passes = node.as<Reshape>() != nullptr || node.as<Reduce>() != nullptr ||
                      (pool != nullptr && std::ranges::all_of(pool->window, is_point)) ||
                      (node.as<Concat>() != nullptr && node.inputs.size() == 1) ||
                      (slice != nullptr &&
                       std::all_of(slice->steps.begin(), slice->steps.end(), [](int64_t step) { return step == 1; }));
  return passes ? std::optional(node.inputs[0]) : std::nullopt;
}

}  // namespace

void simplify_views(Graph& graph) {
  const Uses uses(graph);
  std::vector<ValueId> replacement(graph.values.size());
  std::iota(replacement.begin(), replacement.end(), 0);
  for (Node& node : graph.nodes) {
    for (ValueId& id : node.inputs) id = replacement[id];
    shorten(graph, uses, node);
    const std::optional<ValueId> source = passed_through(node);
    const Value& output = graph[node.output()];
    if (source && graph[*source].dtype == output.dtype && graph[*source].shape == output.shape)
      replacement[node.output()] = *source;
  }
  for (NamedValue& output : graph.outputs) output.value = replacement[output.value];
  remove_dead_code(graph);
}

}  // namespace tenon
