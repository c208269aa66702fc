#include <cmath>

#include "base/arithmetic.h"
#include "base/index_fault.h"
#include "cpu/binding.h"
#include "cpu/compute.h"
#include "cpu/cpu.h"

namespace tenon::cpu {
namespace {

/// Integers are summed in float32 too. That is exact below 2^24, and beyond it as good as the conversion that follows.
Tensor scale_sums(const Node& node, const Call& call) {
  const Call product = {call.inputs.first(2), DType::kF32, call.shape, call.symbol_values};
  const Conv* const conv = node.as<Conv>();
  Tensor y = conv != nullptr ? compute(*conv, product) : compute(*node.as<MatMul>(), product);
  const auto bias = call.bias->elements<float>(), scale = call.scale->elements<float>();
  const int64_t inner = conv != nullptr ? element_count(std::span(call.shape).subspan(2)) : 1;
  float* sum = y.elements<float>().data();
  for (int64_t line = 0; line < y.count() / inner; ++line) {
    const size_t channel = line % bias.size();
    for (const float* end = sum + inner; sum != end; ++sum) *sum = std::fma(*sum, scale[channel], bias[channel]);
  }
  return y;
}

}  // namespace

std::vector<Tensor> run_node(const Graph& graph, const Node& node, std::span<const Tensor> inputs,
                             std::span<const int64_t> symbol_values) {
  TENON_ASSERT(inputs.size() == node.inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Value& declared = graph[node.inputs[i]];
    TENON_ASSERT(inputs[i].dtype() == declared.dtype && inputs[i].shape() == evaluate(declared.shape, symbol_values));
  }
  const Value& output = graph[node.output()];
  const InputRoles roles = input_roles(node.op, inputs.size());
  const auto at = [&](std::optional<int> place) { return place ? &inputs[*place] : nullptr; };
  const Call call{.inputs = inputs,
                  .dtype = output.dtype,
                  .shape = evaluate(output.shape, symbol_values),
                  .symbol_values = symbol_values,
                  .bias = at(roles.bias),
                  .scale = at(roles.scale),
                  .mask = at(roles.mask)};
  if (element_count(call.shape) == 0) return {Tensor(call.dtype, call.shape)};
  if (node.is_scaled_product()) return {convert(scale_sums(node, call), call.dtype)};
  const auto run_primitive = [&]<class T>(const T& op) -> Tensor {
    if constexpr (kIsHostStep<T>)
      fail(ErrorCode::kInternal, "{} cannot run on its own", name_of(node.op));
    else
      return compute(op, call);
  };
  try {
    return {convert(std::visit(run_primitive, node.op), call.dtype)};
  } catch (const BadIndex& bad) {
    fail_bad_index(bad, layer_called(node.origins, name_of(node.op)));
  }
}

std::vector<Tensor> run_body(const Graph& graph, std::span<const Tensor> inputs, std::span<int64_t> symbol_values,
                             const NodeObserver& observer) {
  std::vector<std::optional<Tensor>> live(graph.values.size());
  for (size_t i = 0; i < inputs.size(); ++i) live[graph.inputs[i].value] = inputs[i];
  const auto tensor_of = [&](ValueId id) { return graph[id].constant ? *graph[id].constant : live[id].value(); };

  const Uses uses(graph);
  for (int i = 0; i < std::ssize(graph.nodes); ++i) {
    const Node& node = graph.nodes[i];
    std::vector<Tensor> operands;
    operands.reserve(node.inputs.size());
    for (const ValueId id : node.inputs) operands.push_back(tensor_of(id));
    std::vector<Tensor> results = run_step(graph, node, operands, symbol_values);
    for (size_t j = 0; j < results.size(); ++j) live[node.outputs[j]] = std::move(results[j]);
    for (const auto* ids : {&node.inputs, &node.outputs})
      for (const ValueId id : *ids)
        if (!uses.is_output[id] && (uses.consumers[id].empty() || uses.consumers[id].back() == i)) live[id].reset();
    if (observer) observer(node);
  }

  std::vector<Tensor> outputs;
  outputs.reserve(graph.outputs.size());
  for (const NamedValue& output : graph.outputs) outputs.push_back(tensor_of(output.value));
  return outputs;
}

TensorMap run(const Graph& graph, const TensorMap& inputs, const NodeObserver& observer) {
  Binding binding = bind_inputs(graph, inputs);
  std::vector<Tensor> results = run_body(graph, binding.inputs, binding.symbol_values, observer);
  TensorMap outputs;
  for (size_t i = 0; i < results.size(); ++i) outputs.emplace(graph.outputs[i].name, std::move(results[i]));
  return outputs;
}

}  // namespace tenon::cpu
