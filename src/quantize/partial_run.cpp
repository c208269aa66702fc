#include "quantize/partial_run.h"

#include <algorithm>

#include "cpu/binding.h"
#include "cpu/cpu.h"
#include "ir/host_steps.h"

namespace tenon::quantization {

PartialRun::PartialRun(const SwitchedNetwork& network, const TensorMap& inputs)
    : network_(network), uses_(network.graph), in_float_(network.graph.values.size()) {
  const Graph& graph = network.graph;
  const cpu::Binding binding = cpu::bind_inputs(graph, inputs);
  for (size_t i = 0; i < graph.inputs.size(); ++i) in_float_[graph.inputs[i].value] = binding.inputs[i];
  symbol_values_ = binding.symbol_values;
  for (size_t id = 0; id < graph.values.size(); ++id)
    if (graph.values[id].constant) in_float_[id] = graph.values[id].constant;
  // Any later node may use the sizes that a host step sets.
  std::vector<ValueId> wanted = network.measured;
  for (const Node& node : graph.nodes)
    if (is_host_step(node)) wanted.insert(wanted.end(), node.outputs.begin(), node.outputs.end());
  compute(in_float_, wanted, true);
}

bool PartialRun::is_on(size_t node, const Tensors& tensors) const {
  // The flag is a view of its setting's first element.
  ValueId id = network_.graph.nodes[node].inputs[0];
  while (uses_.producer[id] >= 0) id = network_.graph.nodes[uses_.producer[id]].inputs[0];
  return tensors[id].value().elements<float>()[0] != 0;
}

std::span<const ValueId> PartialRun::inputs_used(size_t node, const Tensors& tensors) const {
  const std::span<const ValueId> inputs = network_.graph.nodes[node].inputs;
  return network_.is_switch[node] ? inputs.subspan(is_on(node, tensors) ? 1 : 2, 1) : inputs;
}

void PartialRun::compute(Tensors& tensors, const std::vector<ValueId>& wanted, bool keeps_all) {
  const Graph& graph = network_.graph;
  constexpr size_t kUnused = 0;
  // By value: one more than the last node that reads it.
  std::vector<size_t> needed_until(graph.values.size(), kUnused);
  for (const ValueId id : wanted) needed_until[id] = SIZE_MAX;
  std::vector<size_t> steps;
  for (size_t node = graph.nodes.size(); node-- > 0;) {
    const auto is_missing = [&](ValueId id) { return needed_until[id] != kUnused && !tensors[id]; };
    if (std::ranges::none_of(graph.nodes[node].outputs, is_missing)) continue;
    steps.push_back(node);
    for (const ValueId id : inputs_used(node, tensors)) needed_until[id] = std::max(needed_until[id], node + 1);
  }

  for (auto step = steps.rbegin(); step != steps.rend(); ++step) {
    const Node& node = graph.nodes[*step];
    const std::span<const ValueId> used = inputs_used(*step, tensors);
    std::vector<Tensor> values;
    for (const ValueId id : used) values.push_back(tensors[id].value());
    if (!network_.is_switch[*step]) values = cpu::run_step(graph, node, values, symbol_values_);
    for (size_t i = 0; i < values.size(); ++i) tensors[node.outputs[i]] = std::move(values[i]);
    for (const ValueId id : used)
      if (!keeps_all && uses_.producer[id] >= 0 && needed_until[id] == *step + 1) tensors[id].reset();
  }
}

std::vector<Tensor> PartialRun::run(const TensorMap& settings, const std::vector<ValueId>& wanted) {
  const Graph& graph = network_.graph;
  Tensors tensors = in_float_;
  std::vector<bool> differs(graph.values.size());
  for (const auto& [name, id] : std::span(graph.inputs).subspan(network_.first_setting))
    tensors[id] = settings.at(name), differs[id] = true;
  for (size_t node = 0; node < graph.nodes.size(); ++node) {
    if (std::ranges::none_of(inputs_used(node, tensors), [&](ValueId id) { return differs[id]; })) continue;
    for (const ValueId id : graph.nodes[node].outputs) tensors[id].reset(), differs[id] = true;
  }
  compute(tensors, wanted, false);
  std::vector<Tensor> results;
  results.reserve(wanted.size());
  for (const ValueId id : wanted) results.push_back(tensors[id].value());
  return results;
}

}  // namespace tenon::quantization
