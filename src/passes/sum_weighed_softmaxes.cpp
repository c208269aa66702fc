// conv(softmax(x), one filter of one pixel) -> sum(softmax(x) * weights), and the same for a matmul of one column
//
// That is how detectors take the mean of a distribution of distances. One kernel does the softmax and the sum.
#include <algorithm>
#include <utility>

#include "passes/gpu_passes.h"
#include "passes/rewriter.h"

namespace tenon {
namespace {

constexpr int64_t kMostBins = 64;

/// The axis that the node sums over, if it is a product with one result for each position.
std::optional<int> weighed_axis(const Rewriter& r, const Node& node) {
  if (!(node.as<Conv>() || node.as<MatMul>()) || node.is_scaled_product() || !r[node.inputs[1]].constant)
    return std::nullopt;
  const int axis = node.as<Conv>() ? 1 : r.rank(node.output()) - 1;
  Shape summed = r.shape(node.inputs[0]);
  const Dim bins = std::exchange(summed[axis], 1);
  const auto is_own_pixel = [](const WindowAxis& along) { return along.stride == 1 && along.pad_before == 0; };
  const bool fits = summed == r[node.output()].shape && bins == r[node.inputs[1]].constant->count() && bins.min() > 0 &&
                    bins.max() <= kMostBins &&
                    (!node.as<Conv>() || std::ranges::all_of(node.as<Conv>()->window, is_own_pixel));
  return fits ? std::optional(axis) : std::nullopt;
}

/// Nothing unless `x` is a softmax along that axis.
std::optional<ValueId> weighed_sum(Rewriter& r, ValueId x, int axis, ValueId weights) {
  const Node* const node = r.sole_reader(x) ? r.producer(x) : nullptr;
  if (node == nullptr) return std::nullopt;
  // Older exporters have a softmax only along the last axis, between two transposes.
  if (const auto* transpose = node->as<Transpose>()) {
    const std::optional<ValueId> sum = weighed_sum(r, node->inputs[0], transpose->perm[axis], weights);
    return sum ? std::optional(r.transpose(*sum, transpose->perm)) : std::nullopt;
  }
  if (!node->as<Softmax>() || node->as<Softmax>()->axis != axis || node->as<Softmax>()->log) return std::nullopt;
  Shape along(r.rank(x), 1);
  along[axis] = r[x].shape[axis];
  const ValueId terms = r.elementwise({x, r.reshape(weights, along)}, [](auto v) { return v[0] * v[1]; });
  return r.reduce(terms, Reduction::kSum, {axis});
}

std::optional<ValueId> sum_weighed(Rewriter& r, const Node& node) {
  const std::optional<int> axis = weighed_axis(r, node);
  const std::optional<ValueId> sum = axis ? weighed_sum(r, node.inputs[0], *axis, node.inputs[1]) : std::nullopt;
  return sum && node.bias() ? r.elementwise({*sum, *node.bias()}, [](auto v) { return v[0] + v[1]; }) : sum;
}

}  // namespace

void sum_weighed_softmaxes(Graph& graph) { Rewriter::apply(graph, sum_weighed); }

}  // namespace tenon
