#include "base/arithmetic.h"
#include "cpu/compute.h"
#include "cpu/cpu.h"

namespace tenon::cpu {

std::vector<Tensor> run_node(const Graph& graph, const Node& node, std::span<const Tensor> inputs,
                             std::span<const int64_t> symbol_values) {
  TENON_ASSERT(inputs.size() == node.inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Value& declared = graph[node.inputs[i]];
    TENON_ASSERT(inputs[i].dtype() == declared.dtype && inputs[i].shape() == evaluate(declared.shape, symbol_values));
  }
  const Value& output = graph[node.output()];
  const Call call{inputs, output.dtype, evaluate(output.shape, symbol_values), symbol_values};
  if (element_count(call.shape) == 0) return {Tensor(call.dtype, call.shape)};
  return {convert(std::visit([&](const auto& op) { return compute(op, call); }, node.op), call.dtype)};
}

TensorMap run(const Graph& graph, const TensorMap& inputs) {
  const Signature signature = signature_of(graph);
  const std::vector<Tensor> given = order_inputs(signature, inputs);
  std::vector<std::optional<Tensor>> live(graph.values.size());
  std::vector<std::vector<int64_t>> shapes;
  for (size_t i = 0; i < given.size(); ++i) {
    shapes.push_back(given[i].shape());
    live[graph.inputs[i].value] = given[i];
  }
  const std::vector<int64_t> symbol_values = bind_symbols(signature, shapes);
  const auto tensor_of = [&](ValueId id) { return graph[id].constant ? *graph[id].constant : live[id].value(); };

  const Uses uses(graph);
  for (int i = 0; i < std::ssize(graph.nodes); ++i) {
    const Node& node = graph.nodes[i];
    std::vector<Tensor> operands;
    operands.reserve(node.inputs.size());
    for (const ValueId id : node.inputs) operands.push_back(tensor_of(id));
    std::vector<Tensor> results = run_node(graph, node, operands, symbol_values);
    for (size_t j = 0; j < results.size(); ++j) live[node.outputs[j]] = std::move(results[j]);
    for (const auto* ids : {&node.inputs, &node.outputs})
      for (const ValueId id : *ids)
        if (!uses.is_output[id] && (uses.consumers[id].empty() || uses.consumers[id].back() == i)) live[id].reset();
  }

  TensorMap outputs;
  for (const auto& [name, id] : graph.outputs) outputs.emplace(name, tensor_of(id));
  return outputs;
}

}  // namespace tenon::cpu
