// concat(a, b, c), after concat(a, b) -> concat(concat(a, b), c)
//
// A part is written in place in only one concatenation, and copied into the others. Nested, they all share one buffer.
#include <map>

#include "passes/gpu_passes.h"

namespace tenon {

void nest_concats(Graph& graph) {
  std::map<std::pair<int, std::vector<ValueId>>, ValueId> earlier;
  for (Node& node : graph.nodes) {
    const auto* concat = node.as<Concat>();
    if (concat == nullptr) continue;
    earlier.try_emplace({concat->axis, node.inputs}, node.output());
    const auto start = earlier.find({concat->axis, {node.inputs.begin(), node.inputs.end() - 1}});
    if (start != earlier.end() && graph[start->second].dtype == graph[node.output()].dtype)
      node.inputs = {start->second, node.inputs.back()};
  }
}

}  // namespace tenon
