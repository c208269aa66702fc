#include "ir/graph.h"

#include <utility>

#include "ir/sites.h"

namespace tenon {
namespace {

std::optional<ValueId> input_as(const Node& node, std::optional<int> InputRoles::* role) {
  const std::optional<int> place = input_roles(node.op, node.inputs.size()).*role;
  return place ? std::optional(node.inputs[*place]) : std::nullopt;
}

}  // namespace

InputRoles input_roles(const Op& op, size_t input_count) {
  const auto if_given = [&](int place) {
    return std::cmp_less(place, input_count) ? std::optional(place) : std::nullopt;
  };
  if (std::holds_alternative<Conv>(op) || std::holds_alternative<MatMul>(op))
    return {.bias = if_given(kBiasInput), .scale = if_given(kScaleInput)};
  if (std::holds_alternative<SparseConv>(op)) return {.bias = if_given(kSparseBias), .scale = if_given(kSparseScale)};
  if (std::holds_alternative<Attention>(op))
    return {.mask = if_given(kMaskInput), .spans = if_given(Attention::kSpans)};
  return {};
}

std::optional<ValueId> Node::bias() const { return input_as(*this, &InputRoles::bias); }
std::optional<ValueId> Node::scale() const { return input_as(*this, &InputRoles::scale); }
std::optional<ValueId> Node::mask() const { return input_as(*this, &InputRoles::mask); }
std::optional<ValueId> Node::spans() const { return input_as(*this, &InputRoles::spans); }

ValueId Graph::add_value(DType dtype, Shape shape, std::string name) {
  values.push_back({dtype, std::move(shape), std::move(name), std::nullopt});
  return static_cast<ValueId>(values.size() - 1);
}

ValueId Graph::add_constant(Tensor tensor, std::string name) {
  const ValueId id = add_value(tensor.dtype(), to_shape(tensor.shape()), std::move(name));
  values[id].constant = std::move(tensor);
  return id;
}

Signature signature_of(const Graph& graph) {
  Signature signature{.symbols = graph.symbols};
  for (const auto& [name, id] : graph.inputs) signature.inputs.push_back({name, graph[id].dtype, graph[id].shape});
  for (const auto& [name, id] : graph.outputs) signature.outputs.push_back({name, graph[id].dtype, graph[id].shape});
  return signature;
}

Uses::Uses(const Graph& graph)
    : producer(graph.values.size(), -1), consumers(graph.values.size()), is_output(graph.values.size()) {
  for (int i = 0; i < std::ssize(graph.nodes); ++i) {
    for (const ValueId id : graph.nodes[i].inputs)
      if (consumers[id].empty() || consumers[id].back() != i) consumers[id].push_back(i);
    for (const ValueId id : graph.nodes[i].outputs) producer[id] = i;
  }
  for (const NamedValue& output : graph.outputs) is_output[output.value] = true;
}

std::optional<int> Uses::sole_consumer(ValueId value) const {
  if (is_output[value] || consumers[value].size() != 1) return std::nullopt;
  return consumers[value].front();
}

}  // namespace tenon
