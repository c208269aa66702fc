#include "ir/host_steps.h"
#include "passes/passes.h"
#include "passes/run_pass.h"

namespace tenon {

void optimize(Graph& graph) {
  if (has_host_steps(graph)) return for_each_stretch(graph, optimize);
  // One rewrite can make room for another, but hardly ever more than once; the bound keeps the time linear.
  constexpr int kMostRounds = 8;
  TENON_PASS(remove_dead_code, graph);
  for (int round = 0; round < kMostRounds; ++round) {
    const size_t nodes_before = graph.nodes.size();
    TENON_PASS(merge_duplicates, graph);
    TENON_PASS(fold_constants, graph);
    TENON_PASS(join_slices, graph);
    TENON_PASS(simplify_views, graph);
    TENON_PASS(fuse_norms, graph);
    TENON_PASS(fold_affine, graph);
    TENON_PASS(fuse_maps, graph);
    TENON_PASS(fold_padding, graph);
    TENON_PASS(narrow_scatters, graph);
    if (round > 0 && graph.nodes.size() == nodes_before) break;
  }
}

}  // namespace tenon
