// The rewrites of `optimize_for_gpu`, under the same terms as those in passes.h. They expect an optimised graph.
#pragma once

#include "passes/precisions.h"

namespace tenon {

/// Finds Attention with heads of up to 512, where one kernel is quicker than three or saves much memory.
void fuse_attention(Graph& graph, const Precisions& precisions);
/// Merges maps of indices and flags into the maps of no floats that read them. Returns whether it merged any.
bool inline_indices(Graph& graph);
/// Makes each Attention's mask as small as it can be.
void shrink_masks(Graph& graph);
/// Has an Attention address the heads that several queries share, where they were repeated.
void share_key_heads(Graph& graph);
/// Gives spans to each long Attention whose mask is fixed, or serves enough heads and layers to repay reading it.
void find_mask_spans(Graph& graph);
/// Turns a convolution over large patches of an image into a matrix product.
void multiply_patches(Graph& graph, const Precisions& precisions);
/// Makes one map of deformable attention, or of any other sum of a few weighted samples.
void unroll_sampled_sums(Graph& graph);
/// Makes a sum of the product that weighs a short softmax, so that one kernel can do both.
void sum_weighed_softmaxes(Graph& graph);
/// Takes whole parts from before a concatenation, and moves a map after one to the products that make its parts.
void open_concats(Graph& graph);
/// Makes one of the maps that read the same tensors and are concatenated. Returns whether it made any.
bool join_sibling_maps(Graph& graph);
/// Makes one of two convolutions of one input whose results are added.
void add_parallel_convs(Graph& graph, const Precisions& precisions);
/// Makes a map of a scatter whose indices are constant.
void gather_fixed_scatters(Graph& graph);
/// Has the large layers of which only a few rows are gathered make just those rows.
void gather_rows_first(Graph& graph);
/// Makes two reductions of one that has very many elements and few results.
void split_reductions(Graph& graph);
/// Moves reshapes and transposes to where they cost no copy. Returns whether it moved any.
bool move_views(Graph& graph);
/// Moves maps up across views to the kernel that they can join. Returns whether it moved any.
bool hoist_maps(Graph& graph);
/// Makes one of the matrix products, or of the convolutions, that read one tensor.
void merge_siblings(Graph& graph, const Precisions& precisions);
/// Moves a norm's scale and shift into the weights of the one matrix product that reads it. Returns whether it moved
/// any.
bool fold_norm_scales(Graph& graph, const Precisions& precisions);
/// Makes one of two pointwise convolutions whose results are added.
void join_summed_products(Graph& graph, const Precisions& precisions);
/// Builds a concatenation on the one that has all its parts but the last, so that no part is copied.
void nest_concats(Graph& graph);
/// Makes one map of a shuffle of channels, and of only those channels that the next block reads.
void gather_shuffles(Graph& graph);
/// Makes one map of a roll, or of rolls along several axes.
void gather_rolls(Graph& graph);
/// Makes a view of the halves, or the pairs, that rotary positions exchange.
void swap_halves(Graph& graph);
/// Makes one product of the two halves of a gated MLP, with the gate as its epilogue.
void join_gates(Graph& graph, const Precisions& precisions);
/// Makes rotary positions the epilogue of the product that gives the queries and the keys. Returns whether it made any.
bool rotate_in_products(Graph& graph, const Precisions& precisions);
/// Has a map do the copy from such a product to a cache, so that the product need not take the cache's type. `optimize`
/// would drop that map.
void copy_rotated_parts(Graph& graph);
/// Makes one map of all that goes into a mask with an element for each score. `optimize` would merge equal ones again.
void inline_masks(Graph& graph);
/// Has a product make only the columns that a fixed table fetches from it. Returns whether it changed any.
bool trim_fetched_columns(Graph& graph);
/// Gives the weights of 4 or 8 bits of a product of few rows the form that its kernel decodes. `optimize` would undo
/// it.
void respell_packed_weights(Graph& graph, const Precisions& precisions);
/// Has a 1x1 convolution take the interpolated parts of a concatenation at their own sizes. Returns whether any did.
bool convolve_before_interpolating(Graph& graph);
/// Works out only the rows that a slice keeps, as far back as they do not mix. Returns whether that spared a product.
bool skip_unread_rows(Graph& graph);
/// Has a large 3x3 convolution read the image from before a nearest upsampling.
void fold_upsampling(Graph& graph);
/// Has a 1x1 convolution take a large upsampled part of a concatenation at its own size. Returns whether any did.
bool convolve_before_upsampling(Graph& graph);
/// Has a mean read 8-bit steps, and dequantises its result. Returns whether any did. `optimize` knows no such mean.
bool average_steps(Graph& graph);
/// Shortens the epilogues of scaled products. It splits maps that `fuse_maps` would merge again, so it comes last.
void shorten_requantization(Graph& graph);

}  // namespace tenon
