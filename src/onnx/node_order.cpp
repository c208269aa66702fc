#include "onnx/node_order.h"

#include <unordered_map>

namespace tenon::onnx {
namespace {

/// A node's inputs, and what its subgraphs take from around them.
std::set<std::string_view> names_read(const NodeDef& node) {
  std::set<std::string_view> names(node.inputs.begin(), node.inputs.end());
  for (const GraphDef* graph : subgraphs_of(node)) {
    std::set<std::string_view> inner(graph->outputs.begin(), graph->outputs.end());
    for (const NodeDef& inner_node : graph->nodes) inner.merge(names_read(inner_node));
    for (const InputDef& input : graph->inputs) inner.erase(input.name);
    for (const auto& [name, tensor] : graph->initializers) inner.erase(name);
    for (const NodeDef& inner_node : graph->nodes)
      for (const std::string& output : inner_node.outputs) inner.erase(output);
    names.merge(inner);
  }
  return names;
}

using Producers = std::unordered_map<std::string_view, size_t>;

Producers producers_of(const GraphDef& graph) {
  Producers producers;
  for (size_t i = 0; i < graph.nodes.size(); ++i)
    for (const std::string& output : graph.nodes[i].outputs)
      if (!output.empty() && !producers.emplace(output, i).second)
        fail(ErrorCode::kInvalidFile, "nodes {} and {} both write {}. Export the model again",
             quote(graph.nodes[producers[output]].name), quote(graph.nodes[i].name), quote(output));
  return producers;
}

}  // namespace

std::vector<const GraphDef*> subgraphs_of(const NodeDef& node) {
  std::vector<const GraphDef*> graphs;
  for (const auto& [name, attribute] : node.attributes)
    if (const auto* graph = std::get_if<std::shared_ptr<const GraphDef>>(&attribute)) graphs.push_back(graph->get());
  return graphs;
}

std::vector<const NodeDef*> needed_nodes(const GraphDef& graph) {
  const Producers producers = producers_of(graph);
  struct Links {
    bool needed = false;
    size_t waiting_for = 0;
    std::vector<size_t> readers;
  };
  std::vector<Links> links(graph.nodes.size());
  std::vector<size_t> needed;
  const auto need = [&](size_t node) {
    if (!links[node].needed) needed.push_back(node);
    links[node].needed = true;
  };
  for (const std::string& output : graph.outputs)
    if (const auto found = producers.find(output); found != producers.end()) need(found->second);

  std::set<size_t> ready;
  while (!needed.empty()) {
    const size_t node = needed.back();
    needed.pop_back();
    for (const std::string_view name : names_read(graph.nodes[node])) {
      const auto found = producers.find(name);
      if (found == producers.end()) continue;
      need(found->second);
      links[found->second].readers.push_back(node);
      ++links[node].waiting_for;
    }
    if (links[node].waiting_for == 0) ready.insert(node);
  }

  std::vector<const NodeDef*> order;
  while (!ready.empty()) {
    const size_t node = ready.extract(ready.begin()).value();
    order.push_back(&graph.nodes[node]);
    for (const size_t reader : links[node].readers)
      if (--links[reader].waiting_for == 0) ready.insert(reader);
  }
  for (size_t node = 0; node < links.size(); ++node)
    if (links[node].waiting_for > 0)
      fail(ErrorCode::kInvalidFile, "node {} waits on a cycle of nodes. Export the model again",
           quote(graph.nodes[node].name));
  return order;
}

}  // namespace tenon::onnx
