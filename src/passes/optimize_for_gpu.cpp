#include "ir/host_steps.h"
#include "passes/gpu_passes.h"
#include "passes/passes.h"
#include "passes/run_pass.h"

namespace tenon {

void optimize_for_gpu(Graph& graph, const Precisions& precisions) {
  if (has_host_steps(graph))
    return for_each_stretch(graph, [&](Graph& stretch) { optimize_for_gpu(stretch, precisions); });
  // Each round moves things past one more view. Real chains are short, and the bound keeps the time linear.
  constexpr int kMostRounds = 6;
  TENON_PASS(fuse_attention, graph, precisions);
  TENON_PASS(multiply_patches, graph, precisions);
  TENON_PASS(convolve_before_interpolating, graph);
  TENON_PASS(unroll_sampled_sums, graph);
  TENON_PASS(sum_weighed_softmaxes, graph);
  TENON_PASS(open_concats, graph);
  TENON_PASS(add_parallel_convs, graph, precisions);
  TENON_PASS(gather_fixed_scatters, graph);
  TENON_PASS(split_reductions, graph);
  TENON_PASS(gather_rolls, graph);
  TENON_PASS(fold_upsampling, graph);
  TENON_PASS(swap_halves, graph);
  optimize(graph);
  for (int round = 0; round < kMostRounds && TENON_PASS(inline_indices, graph); ++round) TENON_PASS(fuse_maps, graph);
  TENON_PASS(gather_rows_first, graph);
  TENON_PASS(shrink_masks, graph);
  TENON_PASS(share_key_heads, graph);
  for (int round = 0; round < kMostRounds && TENON_PASS(move_views, graph); ++round) TENON_PASS(simplify_views, graph);
  for (int round = 0; round < kMostRounds && TENON_PASS(hoist_maps, graph); ++round) optimize(graph);
  TENON_PASS(merge_duplicates, graph);
  if (TENON_PASS(skip_unread_rows, graph)) optimize(graph);
  TENON_PASS(find_mask_spans, graph);
  TENON_PASS(join_summed_products, graph, precisions);
  TENON_PASS(join_gates, graph, precisions);
  TENON_PASS(merge_siblings, graph, precisions);
  optimize(graph);
  if (TENON_PASS(convolve_before_upsampling, graph)) optimize(graph);
  if (TENON_PASS(rotate_in_products, graph, precisions)) optimize(graph);
  if (TENON_PASS(fold_norm_scales, graph, precisions)) optimize(graph);
  if (TENON_PASS(join_sibling_maps, graph)) {
    optimize(graph);
    if (TENON_PASS(hoist_maps, graph)) optimize(graph);
  }
  if (TENON_PASS(average_steps, graph)) TENON_PASS(fuse_maps, graph);
  TENON_PASS(gather_shuffles, graph);
  TENON_PASS(nest_concats, graph);
  TENON_PASS(copy_rotated_parts, graph);
  TENON_PASS(inline_masks, graph);
  if (TENON_PASS(trim_fetched_columns, graph)) TENON_PASS(fold_constants, graph);
  TENON_PASS(respell_packed_weights, graph, precisions);
  TENON_PASS(shorten_requantization, graph);
}

}  // namespace tenon
