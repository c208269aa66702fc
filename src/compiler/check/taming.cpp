#include "compiler/check/taming.h"

#include <algorithm>

#include "onnx/draws.h"
#include "passes/bodies.h"

namespace tenon {
namespace {

constexpr int64_t kLongestLoop = 4096, kTurnsOfEndlessLoop = 32;

bool change_nodes(Graph& graph, bool (*change)(const Graph&, Node&)) {
  bool changed = false;
  for (Node& node : graph.nodes) {
    change_bodies(node, [&](Graph& body) { changed |= change_nodes(body, change); });
    changed |= change(graph, node);
  }
  return changed;
}

bool fix_seed(const Graph&, Node& node) {
  if (!onnx::is_fresh_seed(node)) return false;
  node.op = Map{Expr::integer(1, DType::kU64)};
  return true;
}

bool limit_loop(const Graph& graph, Node& node) {
  Loop* const loop = node.as<Loop>();
  if (loop == nullptr || loop->limit.max() <= kLongestLoop) return false;
  const bool ends_by_data = loop->again != 1 || (!loop->limit.is_constant() && loop->limit.typical() > kLongestLoop);
  const auto follows_count = [&](ValueId id) { return graph[id].shape[0].symbol() == loop->count; };
  if (!ends_by_data || !std::ranges::all_of(std::span(node.outputs).subspan(loop->carried), follows_count))
    return false;
  loop->limit = min(loop->limit, kTurnsOfEndlessLoop);
  return true;
}

}  // namespace

bool fix_seeds(Graph& graph) { return change_nodes(graph, fix_seed); }
bool limit_loops(Graph& graph) { return change_nodes(graph, limit_loop); }

}  // namespace tenon
