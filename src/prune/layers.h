// Convolutions and matrix products with stored weights, seen as one matrix for each group.
#pragma once

#include "edit/links.h"
#include "prune/solve.h"

namespace tenon::pruning {

struct Layer {
  int node = 0;
  bool outputs_first = true;  ///< The weights are [outputs, inputs, taps...], and otherwise [inputs, outputs].
  int64_t groups = 1;
  int64_t inputs = 0, outputs = 0;  ///< Channels in one group.
  int64_t taps = 1;

  /// A group's matrix has a row for each tap and input channel, and the channel runs fastest.
  int64_t depth() const { return taps * inputs; }
};

/// Empty unless the node is a Conv, a plain Gemm or a MatMul, whose weights are floats in an initializer.
std::optional<Layer> layer_at(const edit::Body& graph, int node);

/// Gives nodes new constants without touching other readers of the old ones. No node may move while it is in use.
class ConstantSetter {
 public:
  explicit ConstantSetter(edit::Body& graph) : graph_(graph), links_(graph), names_(graph) {}
  void set(int node, size_t input, Tensor tensor);

 private:
  edit::Body& graph_;
  edit::Links links_;
  edit::Names names_;
};

/// By group. A Conv or a Gemm without a bias gets one of zeros.
std::vector<Affine> read_layer(const edit::Body& graph, const Layer& layer);
/// Throws kUnsupported if a weight is not finite in the layer's type.
void write_layer(const edit::Body& graph, const Layer& layer, const std::vector<Affine>& groups,
                 ConstantSetter& setter);

}  // namespace tenon::pruning
