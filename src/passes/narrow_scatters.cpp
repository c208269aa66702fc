// scatter(data, widen(indices), one value everywhere) -> scatter(data, indices, that value, broadcast)
// ONNX has no other way to write a histogram, whose time is all in reading those two.
#include <algorithm>

#include "passes/passes.h"

namespace tenon {
namespace {

/// The only element, if `value` is plainly the same everywhere.
std::optional<Tensor> uniform_element(const Graph& graph, const Uses& uses, ValueId value) {
  constexpr int kMostSteps = 8;
  for (int step = 0; step < kMostSteps; ++step) {
    const DType dtype = graph[value].dtype;
    if (const std::optional<Tensor>& constant = graph[value].constant) {
      const std::byte *const bytes = constant->data(), *const end = bytes + constant->size_bytes();
      if (bytes == end || !std::equal(bytes + size_of(dtype), end, bytes)) return std::nullopt;
      Tensor element(dtype, {});
      std::copy_n(bytes, size_of(dtype), element.data());
      return element;
    }
    if (uses.producer[value] < 0) return std::nullopt;
    const Node& node = graph.nodes[uses.producer[value]];
    const Map* const map = node.as<Map>();
    if (map && map->expr->kind == Expr::Kind::kConstant)
      return is_float(dtype) ? tensor_from_doubles(dtype, {}, {&map->expr->real, 1})
                             : tensor_from_integers(dtype, {}, {&map->expr->integer, 1});
    if (map ? map->expr->kind != Expr::Kind::kInput : !node.as<Reshape>()) return std::nullopt;
    value = node.inputs[map ? map->expr->index : 0];
    if (graph[value].dtype != dtype) return std::nullopt;
  }
  return std::nullopt;
}

/// What `indices` were before a cast that keeps every value, if they come from one.
ValueId before_widening(const Graph& graph, const Uses& uses, ValueId indices) {
  if (uses.producer[indices] < 0) return indices;
  const Node& node = graph.nodes[uses.producer[indices]];
  const Map* const map = node.as<Map>();
  if (!map || map->expr->kind != Expr::Kind::kCast || map->expr->operands[0]->kind != Expr::Kind::kInput)
    return indices;
  const ValueId source = node.inputs[map->expr->operands[0]->index];
  const Value &from = graph[source], &to = graph[indices];
  const bool widens = is_integer(from.dtype) && !is_unsigned(to.dtype) && size_of(from.dtype) < size_of(to.dtype);
  return widens && from.shape == to.shape ? source : indices;
}

}  // namespace

void narrow_scatters(Graph& graph) {
  if (std::ranges::none_of(graph.nodes, [](const Node& node) { return node.as<Scatter>() != nullptr; })) return;
  const Uses uses(graph);
  for (Node& node : graph.nodes) {
    if (!node.as<Scatter>()) continue;
    const ValueId indices = node.inputs[1] = before_widening(graph, uses, node.inputs[1]);
    if (graph[indices].shape != graph[node.inputs[2]].shape) continue;
    if (const std::optional<Tensor> element = uniform_element(graph, uses, node.inputs[2]))
      node.inputs[2] = graph.add_constant(element->reshaped(std::vector<int64_t>(graph[indices].rank(), 1)));
  }
  remove_dead_code(graph);
}

}  // namespace tenon
