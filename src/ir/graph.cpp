#include "ir/graph.h"

namespace tenon {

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
