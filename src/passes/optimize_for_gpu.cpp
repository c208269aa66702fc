#include "ir/host_steps.h"
#include "passes/gpu_passes.h"
#include "passes/passes.h"

namespace tenon {

void optimize_for_gpu(Graph& graph, const Precisions& precisions) {
  if (has_host_steps(graph))
    return for_each_stretch(graph, [&](Graph& stretch) { optimize_for_gpu(stretch, precisions); });
  // Each round moves things past one more view. Real chains are short, and the bound keeps the time linear.
  constexpr int kMostRounds = 6;
  fuse_attention(graph, precisions);
  multiply_patches(graph, precisions);
  split_reductions(graph);
  gather_rolls(graph);
  optimize(graph);
  for (int round = 0; round < kMostRounds && inline_indices(graph); ++round) fuse_maps(graph);
  shrink_masks(graph);
  for (int round = 0; round < kMostRounds && move_views(graph); ++round) simplify_views(graph);
  for (int round = 0; round < kMostRounds && hoist_maps(graph); ++round) optimize(graph);
  merge_duplicates(graph);
  join_summed_products(graph, precisions);
  merge_siblings(graph, precisions);
  optimize(graph);
  if (fold_norm_scales(graph, precisions)) optimize(graph);
  nest_concats(graph);
  shorten_requantization(graph);
}

}  // namespace tenon
