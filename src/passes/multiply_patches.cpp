// conv(x, w) over large patches that do not overlap -> matmul(x cut into rows of one patch each, w)
//
// With so few channels a convolution kernel spends its time on padding, tap by tap.
#include "passes/gpu_passes.h"
#include "passes/rewriter.h"

namespace tenon {
namespace {

constexpr int64_t kMostPatchChannels = 7;
/// Smaller windows are left to the stem kernel, which needs no copy of the image.
constexpr int64_t kFewestTaps = 64;

bool is_over_patches(const Rewriter& r, const Node& node) {
  const auto* conv = node.as<Conv>();
  if (conv == nullptr || node.is_scaled_product() || conv->groups != 1 || 2 * r.rank(node.output()) - 2 > kMaxRank)
    return false;
  int64_t taps = 1;
  for (size_t i = 0; i < conv->window.size(); ++i) {
    const WindowAxis& axis = conv->window[i];
    const Dim patches = floor_div(r[node.inputs[0]].shape[i + 2], axis.size), count = r[node.output()].shape[i + 2];
    if (axis.stride != axis.size || axis.dilation != 1 || axis.pad_before != 0 || count != patches) return false;
    taps *= axis.size;
  }
  return taps >= kFewestTaps && r[node.inputs[0]].shape[1].max() <= kMostPatchChannels;
}

ValueId multiply(Rewriter& r, const Node& conv, DType operand) {
  const Window& window = conv.as<Conv>()->window;
  const Shape result = r.shape(conv.output()), filters = r.shape(conv.inputs[1]);
  const int rank = static_cast<int>(result.size());
  const Dim depth = product(std::span(filters).subspan(1));

  ValueId x = conv.inputs[0];
  Shape split = {result[0], filters[1]}, rows = {result[0]}, matrix(rank - 2, 1);
  std::vector<int> patches_first = {0}, channels_second = {0, rank - 1};
  for (int axis = 2; axis < rank; ++axis) {
    x = r.slice(x, axis, 0, result[axis] * window[axis - 2].size);
    split.insert(split.end(), {result[axis], window[axis - 2].size});
    rows.push_back(result[axis]);
    patches_first.push_back(2 * axis - 2);
    channels_second.push_back(axis - 1);
  }
  for (int axis = 1; axis < std::ssize(split); axis += 2) patches_first.push_back(axis);
  x = r.transpose(r.reshape(x, split), patches_first);
  // One kernel both gathers the patches and narrows them.
  if (operand != r.dtype(x)) x = r.add(Map{Expr::input(0, r.dtype(x))}, {x}, operand, r.shape(x));
  rows.push_back(depth);
  matrix.insert(matrix.end(), {depth, result[1]});

  std::vector<ValueId> inputs = conv.inputs;
  inputs[0] = r.reshape(x, rows);
  inputs[1] = r.reshape(r.transpose(r.reshape(inputs[1], {result[1], depth}), {1, 0}), matrix);
  rows.back() = result[1];
  return r.transpose(r.add(MatMul{}, inputs, r.dtype(conv.output()), rows), channels_second);
}

}  // namespace

void multiply_patches(Graph& graph, const Precisions& precisions) {
  Rewriter::apply(graph, [&](Rewriter& r, const Node& node) -> std::optional<ValueId> {
    if (!is_over_patches(r, node)) return std::nullopt;
    const Multiply rounding = multiply_for(r.graph(), node, precisions.of(node.origins));
    return multiply(r, node,
                    rounding == Multiply::kF16    ? DType::kF16
                    : rounding == Multiply::kBF16 ? DType::kBF16
                                                  : r.dtype(node.inputs[0]));
  });
}

}  // namespace tenon
