#include "passes/editing.h"

#include <algorithm>

namespace tenon {

void erase_nodes(Graph& graph, const std::vector<bool>& erased) {
  std::vector<Node> kept;
  for (size_t i = 0; i < graph.nodes.size(); ++i)
    if (!erased[i]) kept.push_back(std::move(graph.nodes[i]));
  graph.nodes = std::move(kept);
}

void merge_origins(std::vector<std::string>& origins, const std::vector<std::string>& more) {
  for (const std::string& origin : more)
    if (std::find(origins.begin(), origins.end(), origin) == origins.end()) origins.push_back(origin);
}

std::vector<int> depths_of(const Graph& graph) {
  std::vector<int> depths(graph.values.size());
  for (const Node& node : graph.nodes)
    for (const ValueId input : node.inputs) depths[node.output()] = std::max(depths[node.output()], depths[input] + 1);
  return depths;
}

}  // namespace tenon
