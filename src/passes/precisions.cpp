#include "passes/precisions.h"

#include <fnmatch.h>

#include <algorithm>

#include "ir/host_steps.h"
#include "passes/rewriter.h"

namespace tenon {
namespace {

bool matches(const std::string& pattern, const std::string& name) {
  return !name.empty() && (pattern == name || fnmatch(pattern.c_str(), name.c_str(), 0) == 0);
}

/// By node: whether it makes a tensor with such a name, or reads an input or a constant with one.
std::vector<bool> nodes_of_tensors(const Graph& graph, const std::string& pattern) {
  const Uses uses(graph);
  std::vector<bool> named(graph.values.size()), nodes(graph.nodes.size());
  for (size_t id = 0; id < named.size(); ++id) named[id] = matches(pattern, graph.values[id].name);
  for (const auto* ports : {&graph.inputs, &graph.outputs})
    for (const auto& [name, id] : *ports)
      if (matches(pattern, name)) named[id] = true;
  for (size_t i = graph.nodes.size(); i-- > 0;) {
    const Node& node = graph.nodes[i];
    const bool makes = std::ranges::any_of(node.outputs, [&](ValueId id) { return named[id]; });
    nodes[i] =
        makes || std::ranges::any_of(node.inputs, [&](ValueId id) { return named[id] && uses.producer[id] < 0; });
    // A view stores nothing of its own.
    if (makes && is_view(node)) named[node.inputs[0]] = true;
  }
  return nodes;
}

void add_matches(const Graph& graph, const std::string& pattern, std::vector<std::string>& origins) {
  const std::vector<bool> by_tensor = nodes_of_tensors(graph, pattern);
  for (size_t i = 0; i < graph.nodes.size(); ++i) {
    for (const std::string& origin : graph.nodes[i].origins)
      if (by_tensor[i] || matches(pattern, origin)) origins.push_back(origin);
    for (const Graph* body : bodies_of(graph.nodes[i])) add_matches(*body, pattern, origins);
  }
}

bool holds_any(const std::set<std::string>& names, const std::vector<std::string>& origins) {
  return std::ranges::any_of(origins, [&](const std::string& origin) { return names.contains(origin); });
}

/// What the model's own types ask for. A float32 constant beside a narrow tensor is narrow weights with batch norm
/// folded in, so it follows the tensor.
Multiply multiply_of_model(const Value& a, const Value& b) {
  const auto follows = [](const Value& value) { return value.constant && value.dtype == DType::kF32; };
  const DType left = follows(a) ? b.dtype : a.dtype, right = follows(b) ? a.dtype : b.dtype;
  if (left != right || left == DType::kF32) return Multiply::kTf32;
  return left == DType::kF16 ? Multiply::kF16 : Multiply::kBF16;
}

}  // namespace

Precisions::Precisions(const Graph& imported, Precision general, std::span<const LayerPrecision> layers,
                       std::set<std::string> widened)
    : general_(general), widened_(std::move(widened)), islands_(find_islands(imported)) {
  for (const auto& [pattern, precision] : layers) {
    std::vector<std::string> origins;
    add_matches(imported, pattern, origins);
    for (const std::string& origin : origins) by_origin_[origin] = precision;
    if (origins.empty())
      fail(ErrorCode::kInvalidArgument,
           "the layer precision's pattern {} matches no node or tensor that the model computes. It must match a whole "
           "name, with * for any text; `tenon inspect ENGINE --layers` lists the nodes' names",
           quote(pattern));
  }
}

std::optional<Precision> Precisions::named_for(const std::vector<std::string>& origins) const {
  std::optional<Precision> asked;
  for (const std::string& origin : origins)
    if (const auto found = by_origin_.find(origin); found != by_origin_.end())
      asked = std::min(asked.value_or(found->second), found->second);
  return asked;
}

std::optional<Precision> Precisions::asked_of(const std::vector<std::string>& origins) const {
  if (const std::optional<Precision> named = named_for(origins)) return named;
  return holds_any(widened_, origins) ? std::optional(Precision::kFp32) : std::nullopt;
}

bool Precisions::is_in_island(const std::vector<std::string>& origins) const {
  return holds_any(islands_.nodes, origins);
}

bool Precisions::is_island_product(const std::vector<std::string>& origins) const {
  return holds_any(islands_.products, origins);
}

bool matches_any_node(const Graph& imported, const std::string& pattern) {
  std::vector<std::string> origins;
  add_matches(imported, pattern, origins);
  return !origins.empty();
}

Multiply multiply_for(const Graph& graph, const Node& node, Precision precision) {
  if (computed_type(graph[node.output()].dtype) != DType::kF32) return Multiply::kExact;
  switch (precision) {
    case Precision::kFp32: return Multiply::kExact;
    case Precision::kTf32: return multiply_of_model(graph[node.inputs[0]], graph[node.inputs[1]]);
    case Precision::kInt8:
    case Precision::kFp8:
    case Precision::kFp16: return Multiply::kF16;
    case Precision::kBf16: return Multiply::kBF16;
  }
  return Multiply::kExact;
}

}  // namespace tenon
