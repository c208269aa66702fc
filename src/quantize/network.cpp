#include "quantize/network.h"

#include <algorithm>

#include "ir/host_steps.h"
#include "passes/passes.h"

namespace tenon {

Network import_network(edit::Model model, const std::vector<std::string>& tensors, const ImportOptions& options,
                       Optimize optimize_it) {
  const std::vector<edit::Declaration> results = model.graph.outputs;
  for (const std::string& name : tensors) model.graph.outputs.push_back({name});
  Network network{import_model(model, options).graph};
  if (optimize_it == Optimize::kYes) optimize(network.graph);
  TensorIds outputs;
  for (const auto& [name, id] : network.graph.outputs) outputs.emplace(name, id);
  for (const edit::Declaration& result : results) network.results.push_back(outputs.at(result.name));
  for (const std::string& name : tensors) network.tensors.emplace(name, outputs.at(name));
  return network;
}

std::vector<ValueId> measured_values(const Network& network, const std::vector<ValueId>& sources) {
  // More parts than this are more likely the steps of a sequence than different quantities.
  constexpr size_t kMostParts = 4;
  const Graph& graph = network.graph;
  std::vector<bool> changes(graph.values.size()), jumps(graph.values.size()), wanted(graph.values.size());
  for (const ValueId id : sources) changes[id] = true;
  for (const Node& node : graph.nodes) {
    if (std::ranges::none_of(node.inputs, [&](ValueId id) { return changes[id]; })) continue;
    const bool follows_jump =
        is_host_step(node) || std::ranges::any_of(node.inputs, [&](ValueId id) { return jumps[id]; });
    for (const ValueId id : node.outputs) changes[id] = true, jumps[id] = follows_jump || is_integer(graph[id].dtype);
  }

  for (const ValueId id : network.results) wanted[id] = true;
  std::vector<ValueId> measured;
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    const bool is_made_of_parts =
        node->as<Reshape>() || node->as<Transpose>() || (node->as<Concat>() && node->inputs.size() <= kMostParts);
    for (const ValueId id : node->outputs) {
      if (!wanted[id] || !changes[id]) continue;
      if (jumps[id] || !is_float(graph[id].dtype) || is_made_of_parts) {
        for (const ValueId input : node->inputs) wanted[input] = true;
      } else {
        measured.push_back(id);
      }
    }
  }
  return measured;
}

std::vector<bool> values_behind(const Graph& graph, const std::vector<ValueId>& values) {
  std::vector<bool> behind(graph.values.size());
  for (const ValueId id : values) behind[id] = true;
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (std::ranges::none_of(node->outputs, [&](ValueId id) { return behind[id]; })) continue;
    for (const ValueId id : node->inputs) behind[id] = true;
  }
  return behind;
}

}  // namespace tenon
