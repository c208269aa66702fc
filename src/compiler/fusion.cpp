#include "compiler/fusion.h"

#include <algorithm>

#include "passes/editing.h"

namespace tenon {
namespace {

bool has_epilogue(const Node& node) {
  return node.as<Conv>() || node.as<MatMul>() || node.as<Pool>() || node.as<Reduce>() || node.as<Softmax>() ||
         node.as<Norm>() || node.as<Attention>() || node.as<Scan>() || node.as<Sort>();
}

bool is_fetched(const Node& map, ValueId value) {
  return std::ranges::any_of(to_tape(map.as<Map>()->expr), [&](const TapeStep& step) {
    return step.expr->kind == Expr::Kind::kFetch && map.inputs[step.expr->index] == value;
  });
}

}  // namespace

std::vector<int> find_epilogue_hosts(const Graph& graph) {
  const Uses uses(graph);
  const std::vector<int> depth = depths_of(graph);
  std::vector<int> hosts(graph.nodes.size(), -1);
  for (size_t i = 0; i < graph.nodes.size(); ++i) {
    const Node& node = graph.nodes[i];
    if (!node.as<Map>()) continue;
    // Of two that could host it, the one that ends later does, so that the other can run beside that one's branch.
    int deepest = -1;
    for (const ValueId input : node.inputs) {
      const int producer = uses.producer[input];
      if (producer < 0 || depth[input] <= deepest || !has_epilogue(graph.nodes[producer])) continue;
      if (!uses.sole_consumer(input) || graph[input].shape != graph[node.output()].shape || is_fetched(node, input))
        continue;
      hosts[i] = producer, deepest = depth[input];
    }
  }
  return hosts;
}

}  // namespace tenon
