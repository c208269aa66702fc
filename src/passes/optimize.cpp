#include "ir/host_steps.h"
#include "passes/passes.h"

namespace tenon {

void optimize(Graph& graph) {
  if (has_host_steps(graph)) return for_each_stretch(graph, optimize);
  // One rewrite can make room for another, but hardly ever more than once; the bound keeps the time linear.
  constexpr int kMostRounds = 8;
  remove_dead_code(graph);
  for (int round = 0; round < kMostRounds; ++round) {
    const size_t nodes_before = graph.nodes.size();
    merge_duplicates(graph);
    fold_constants(graph);
    join_slices(graph);
    simplify_views(graph);
    fuse_norms(graph);
    fold_affine(graph);
    fuse_maps(graph);
    fold_padding(graph);
    narrow_scatters(graph);
    if (round > 0 && graph.nodes.size() == nodes_before) break;
  }
}

}  // namespace tenon
