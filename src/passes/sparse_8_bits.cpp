// sparse_conv(x, w) with ranges -> sparse_conv(quantize(x), quantize(w), scale)
// map(x), for such an x -> map(dequantize(quantize(x))), so that a block's shortcut is stored once, in 8 bits
#include "passes/sparse_8_bits.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "ir/builder.h"
#include "ir/quantization.h"
#include "ir/sites.h"

namespace tenon {
namespace {

constexpr double kSteps = 127;

class Quantizer {
 public:
  Quantizer(Graph& graph, const Precisions& precisions) : graph_(graph), builder_(graph), precisions_(precisions) {}

  void run(std::map<std::string, std::string>& remarks) {
    for (Node& node : std::exchange(graph_.nodes, {})) {
      builder_.set_origins(node.origins);
      if (node.as<SparseConv>() && !node.scale()) {
        const std::string_view obstacle = obstacle_to(node);
        if (obstacle.empty())
          scale_product(node);
        else
          for (const std::string& origin : node.origins) remarks[origin] = format("not in 8 bits: {}", obstacle);
      } else if (node.as<Map>() && !precisions_.named_for(node.origins)) {
        for (ValueId& input : node.inputs) input = restored(input);
      }
      graph_.nodes.push_back(std::move(node));
    }
  }

 private:
  struct Steps {
    double range;
    ValueId value;
  };

  std::string_view obstacle_to(const Node& node) const {
    if (precisions_.named_for(node.origins)) return "--layer-precision asks for floats";
    return node.as<SparseConv>()->input_range > 0 ? "" : "the model does not quantise it";
  }

  ValueId quantized(ValueId x, double range) {
    if (const auto found = steps_.find(x); found != steps_.end() && found->second.range == range)
      return found->second.value;
    // It joins the epilogue of the layer that makes x, which should not take the reader's name.
    builder_.set_origins({});
    const ValueId steps =
        builder_.elementwise({x}, [&](auto v) { return nearest(v[0] * v[0].like(kSteps / range), DType::kI8); });
    steps_.try_emplace(x, Steps{range, steps});
    return steps;
  }

  ValueId restored(ValueId x) {
    const auto found = steps_.find(x);
    if (found == steps_.end()) return x;
    const Expr steps = cast(Expr::input(0, DType::kI8), DType::kF32);
    return builder_.add(Map{steps * steps.like(found->second.range / kSteps)}, {found->second.value}, graph_[x].dtype,
                        graph_[x].shape);
  }

  void scale_product(Node& node) {
    const SparseConv& op = *node.as<SparseConv>();
    const Tensor given = graph_[node.inputs[kSparseWeights]].constant.value();
    const size_t filters = op.weight_ranges.size(), depth = given.count() / filters;
    std::vector<double> weights = to_doubles(given), scales(filters);
    for (size_t filter = 0; filter < filters; ++filter) {
      const double range = op.weight_ranges[filter], per_unit = range > 0 ? kSteps / range : 0;
      for (double& weight : std::span(weights).subspan(filter * depth, depth))
        weight = std::clamp(std::nearbyint(weight * per_unit), -kSteps, kSteps);
      scales[filter] = op.input_range / kSteps * range / kSteps;
    }
    node.inputs[kSparseFeatures] = quantized(node.inputs[kSparseFeatures], op.input_range);
    node.inputs[kSparseWeights] = builder_.constant(tensor_from_doubles(DType::kI8, given.shape(), weights));
    node.inputs.push_back(builder_.constant(tensor_from_doubles(DType::kF32, {std::ssize(scales)}, scales)));
  }

  Graph& graph_;
  Builder builder_;
  const Precisions& precisions_;
  std::map<ValueId, Steps> steps_;
};

}  // namespace

bool has_sparse_ranges(const Graph& graph) {
  return std::ranges::any_of(graph.nodes, [](const Node& node) {
    return node.as<SparseConv>() != nullptr && node.as<SparseConv>()->input_range > 0;
  });
}

void quantize_sparse_layers(Graph& graph, const Precisions& precisions, std::map<std::string, std::string>& remarks) {
  if (precisions.of({}) == Precision::kInt8) Quantizer(graph, precisions).run(remarks);
}

}  // namespace tenon
