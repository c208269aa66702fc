#include "ir/host_steps.h"
#include "passes/editing.h"
#include "passes/passes.h"

namespace tenon {

void remove_dead_code(Graph& graph) {
  std::vector<bool> needed(graph.values.size()), dead(graph.nodes.size(), true);
  for (const NamedValue& output : graph.outputs) needed[output.value] = true;
  for (size_t i = graph.nodes.size(); i-- > 0;) {
    for (const ValueId id : graph.nodes[i].outputs)
      if (needed[id] || is_host_step(graph.nodes[i])) dead[i] = false;
    if (dead[i]) continue;
    for (const ValueId id : graph.nodes[i].inputs) needed[id] = true;
  }
  erase_nodes(graph, dead);
  for (size_t id = 0; id < needed.size(); ++id)
    if (!needed[id]) graph.values[id].constant.reset();
}

}  // namespace tenon
