// Small graphs that between them reach every kernel's edges. Their data are halves and eighths, whose sums are exact,
// so a result differs from the CPU backend's only by the rounding of stored tensors.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "base/precision.h"
#include "ir/graph.h"

namespace tenon::testing {

struct Case {
  std::string name;
  Graph graph;
};

/// Convolutions, matrix products and attention whose tensors all have type `dtype`.
std::vector<Case> product_cases(DType dtype, Precision precision = Precision::kTf32);
/// Scaled products whose input has the 8-bit type `dtype`, and the kernels between them.
std::vector<Case> scaled_cases(DType dtype);
/// Products whose weights have two zeros in every four, with an input of 8 or 16 bits.
std::vector<Case> two_four_cases(DType dtype);
/// Projections and their attention, which one of Hopper's kernels can do.
std::vector<Case> projected_attention_cases();
/// Stems and their pools, which one kernel can do on any GPU.
std::vector<Case> pooled_stem_cases();
/// Convolutions and pools of 2 by 2 pixels, which one of Hopper's kernels can do.
std::vector<Case> pooled_patch_cases();
/// Gates, rotary positions, heads of any size, and steps of decoding, whose tensors have type `dtype`.
std::vector<Case> transformer_cases(DType dtype);
/// Products and the norms after them, which one of Hopper's kernels can do.
std::vector<Case> normed_cases();
/// Depthwise convolutions and the norms after them, which one kernel can do on any GPU.
std::vector<Case> normed_depthwise_cases();
/// Convolutions of few channels, stems among them, which one kernel can do on any GPU.
std::vector<Case> halo_chain_cases();
/// The same with scaled products, whose input is int8 or uint8.
std::vector<Case> scaled_halo_chain_cases(DType dtype);
/// Chains around a depthwise convolution, which one kernel can do on any GPU.
std::vector<Case> separable_cases();
/// The same with scaled products among them.
std::vector<Case> scaled_separable_cases();
/// Convolutions and pools with a map after them that is no epilogue, and with side inputs that are upsampled.
std::vector<Case> second_output_cases();
/// Global pooling with the products after it, which one kernel can do on any GPU.
std::vector<Case> squeeze_cases();
/// Max pools of one another, which one kernel can do on any GPU.
std::vector<Case> cascade_cases();
std::vector<Case> summed_softmax_cases();
/// Maps before a 1x1 convolution, which one kernel can do on any GPU.
std::vector<Case> mapped_cases();
/// Products with the 1x1s after them, which one kernel can do on any GPU.
std::vector<Case> chain_cases();
/// Those, and convolutions of few channels, with several tiles for each block.
std::vector<Case> large_chain_cases();
/// Recurrent layers whose tensors have type `dtype`. They are not among the other cases.
std::vector<Case> recurrent_cases(DType dtype, Precision precision = Precision::kTf32);
/// Products with more tiles than a GPU has multiprocessors, and an odd number of them.
std::vector<Case> large_cases();
/// Scans, sorts and scatters. They are among the other cases.
std::vector<Case> axis_cases();
/// Non-maximum suppression. They are not among the other cases.
std::vector<Case> suppress_cases();
/// RoiAlign. They are among the other cases.
std::vector<Case> region_cases();
/// Voxelisation and sparse convolution. They are not among the other cases.
std::vector<Case> neighbour_cases();
/// Weighted sums of runs. They are not among the other cases.
std::vector<Case> run_cases();
/// Frames that are only padding, which are among the other cases, or with `of_picture` every way to sample
/// `host_picture()`. No GPU can read that.
std::vector<Case> resample_cases(bool of_picture = false);
std::span<const std::byte> host_picture();
/// Every other primitive, and the views.
std::vector<Case> other_cases();

/// An input whose name starts so holds a few infinities and NaNs.
constexpr std::string_view kSpoilt = "spoilt";
/// A value for each of a graph's symbols.
using Sizes = std::vector<int64_t>;
/// The typical ones first. Kernels are chosen and tuned at those alone, so the smallest and some larger ones follow.
std::vector<Sizes> sizes_to_try(const Graph& graph);
TensorMap inputs_for(const Graph& graph, const Sizes& sizes);

}  // namespace tenon::testing
