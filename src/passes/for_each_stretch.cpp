// stretch, host step, stretch... -> pass(stretch), host step, pass(stretch)...
#include <algorithm>
#include <numeric>
#include <utility>

#include "ir/host_steps.h"
#include "passes/bodies.h"
#include "passes/passes.h"

namespace tenon {
namespace {

/// Appends the nodes of `part` to the graph that it came from, and gives what its outputs are there.
std::vector<ValueId> splice(Extract part, Graph& graph) {
  std::vector<ValueId> outer(part.graph.values.size(), -1);
  for (size_t i = 0; i < part.inputs.size(); ++i) outer[part.graph.inputs[i].value] = part.inputs[i];
  const auto move_out = [&](ValueId id) {
    if (outer[id] >= 0) return outer[id];
    graph.values.push_back(std::move(part.graph[id]));
    return outer[id] = static_cast<ValueId>(graph.values.size()) - 1;
  };
  for (Node& node : part.graph.nodes) {
    for (auto* ids : {&node.inputs, &node.outputs})
      for (ValueId& id : *ids) id = move_out(id);
    graph.nodes.push_back(std::move(node));
  }
  std::vector<ValueId> outputs;
  outputs.reserve(part.graph.outputs.size());
  for (const NamedValue& output : part.graph.outputs) outputs.push_back(move_out(output.value));
  return outputs;
}

/// Constants move into the bodies that read them, where they can be folded and packed.
void rewrite_bodies(const Graph& graph, Node& node, const std::function<void(Graph&)>& pass) {
  const std::vector<ValueId> given = node.inputs;
  size_t next = 0;
  const size_t carried = node.as<Loop>() ? node.as<Loop>()->carried : 0;
  change_bodies(node, [&](Graph& body) {
    if (next == 0) node.inputs.clear();
    for (NamedValue& input : std::exchange(body.inputs, {})) {
      const ValueId id = given[next];
      if (next++ >= carried && graph[id].constant) {
        body[input.value].constant = graph[id].constant;
      } else {
        body.inputs.push_back(std::move(input));
        node.inputs.push_back(id);
      }
    }
    for_each_stretch(body, pass);
  });
}

}  // namespace

void for_each_stretch(Graph& graph, const std::function<void(Graph&)>& pass) {
  if (!has_host_steps(graph)) return pass(graph);
  remove_dead_code(graph);
  const Uses uses(graph);
  std::vector<ValueId> replacement(graph.values.size());
  std::iota(replacement.begin(), replacement.end(), 0);
  std::vector<Node> nodes = std::exchange(graph.nodes, {});
  for (auto first = nodes.begin();;) {
    const auto end = std::find_if(first, nodes.end(), is_host_step);
    std::vector<ValueId> crossing;
    for (auto node = first; node != end; ++node) {
      for (ValueId& id : node->inputs) id = replacement[id];
      const ValueId y = node->output();
      if (uses.is_output[y] || uses.consumers[y].back() >= end - nodes.begin()) crossing.push_back(y);
    }
    Extract part = extract(graph, {first, end}, {}, crossing);
    pass(part.graph);
    const std::vector<ValueId> results = splice(std::move(part), graph);
    for (size_t i = 0; i < results.size(); ++i) replacement[crossing[i]] = results[i];
    if (end == nodes.end()) break;

    for (ValueId& id : end->inputs) id = replacement[id];
    rewrite_bodies(graph, *end, pass);
    graph.nodes.push_back(std::move(*end));
    first = end + 1;
  }
  for (NamedValue& output : graph.outputs) output.value = replacement[output.value];
  remove_dead_code(graph);
}

}  // namespace tenon
