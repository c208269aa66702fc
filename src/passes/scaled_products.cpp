// conv((x - zero) * s, w * t, b) -> conv(x, w) * (s * t) + (b - zero * s * t * sum(w)), and the same for matmul
#include "passes/scaled_products.h"

#include <algorithm>
#include <cmath>

#include "base/arithmetic.h"
#include "cpu/cpu.h"
#include "ir/quantization.h"
#include "passes/edge_terms.h"

namespace tenon {
namespace {

Expr operand(const Graph& graph, const Node& node, int index) {
  return Expr::input(index, graph[node.inputs[index]].dtype);
}

/// The quantised weights, in the product's shape, and a scale for each output channel.
struct Weights {
  Tensor steps;
  std::vector<float> scales;
  int64_t inner = 1;  ///< Elements from one channel to the next.

  size_t channel_of(int64_t index) const { return index / inner % scales.size(); }
};

/// `formula` over the inputs of the dequantisation, as the product sees it.
Tensor through_views(const Graph& graph, const std::vector<const Node*>& path, const Expr& formula) {
  Graph scratch;
  Node map = {Map{formula}, {}, {scratch.add_value(DType::kF32, graph[path[0]->output()].shape)}};
  std::vector<Tensor> inputs;
  for (const ValueId id : path[0]->inputs) {
    inputs.push_back(*graph[id].constant);
    map.inputs.push_back(scratch.add_constant(inputs.back()));
  }
  Tensor result = cpu::run_node(scratch, map, inputs, {}).front();
  for (const Node* view : std::span(path).subspan(1)) {
    const Node step = {
        view->op, {scratch.add_constant(result)}, {scratch.add_value(DType::kF32, graph[view->output()].shape)}};
    result = cpu::run_node(scratch, step, std::vector{result}, {}).front();
  }
  return result;
}

std::variant<Weights, std::string> read_weights(const Graph& graph, const Node& product,
                                                const QuantizedOperands& operands) {
  const Node& source = *operands.weights[0];
  const bool floats = is_float(operands.grid.dtype);
  if (floats != is_float(graph[source.inputs[0]].dtype)) return "one of its operands is int8, and the other fp8";
  const Expr one = Expr::constant(DType::kF32, 1);
  const Tensor steps = through_views(
      graph, operands.weights, dequantized(operand(graph, source, 0), one, operand(graph, source, 2), DType::kF32));
  const Tensor scales = through_views(graph, operands.weights, cast(operand(graph, source, 1), DType::kF32));
  if (steps.count() == 0) return "it has no weights";

  const int64_t channels = product.as<Conv>() ? steps.shape().front() : steps.shape().back();
  if (steps.count() / channels > kMostScaledDepth) return format("it sums more than {} products", kMostScaledDepth);
  Weights weights = {convert(steps, floats ? DType::kF8E4M3 : DType::kI8), std::vector<float>(channels),
                     product.as<Conv>() ? steps.count() / channels : 1};
  const auto all = scales.elements<float>();
  for (int64_t channel = 0; channel < channels; ++channel) weights.scales[channel] = all[channel * weights.inner];
  for (int64_t i = 0; i < scales.count(); i += channels * weights.inner)
    for (int64_t channel = 0; channel < channels; ++channel) {
      const float scale = weights.scales[channel];
      if (!std::ranges::all_of(all.subspan(i + channel * weights.inner, weights.inner),
                               [scale](float other) { return other == scale; }))
        return "its weights have more than one scale for each output channel";
    }
  const Tensor kept = convert(weights.steps, DType::kF32);
  if (!std::ranges::equal(kept.elements<float>(), steps.elements<float>()))
    return "its weights, less their zero point, do not fit 8 signed bits. Quantise them symmetrically";
  return weights;
}

std::optional<std::string> why_slower(const Graph& graph, const Node& product) {
  const Shape& filters = graph[product.inputs[1]].shape;
  const Conv* const conv = product.as<Conv>();
  if (conv == nullptr) return std::nullopt;
  if (conv->groups == 1 && filters[1].max() <= 7) return "with so few input channels, 16-bit kernels are faster";
  if (conv->groups > 1 && filters[1] != 1 && !filters[1].is_multiple_of(16))
    return "its groups are not a multiple of 16 channels wide";
  return std::nullopt;
}

}  // namespace

bool is_quantization(const Graph& graph, const Node& node) {
  const DType dtype = graph[node.output()].dtype;
  if (!node.as<Map>() || node.inputs.size() != 3 || !is_8_bit_number(dtype)) return false;
  const DType precision = graph[node.inputs[1]].dtype;
  if (computed_type(precision) != DType::kF32 || computed_type(graph[node.inputs[0]].dtype) != DType::kF32)
    return false;
  return to_string(node.as<Map>()->expr) == to_string(quantized(operand(graph, node, 0), operand(graph, node, 1),
                                                                operand(graph, node, 2), precision, dtype));
}

bool is_dequantization(const Graph& graph, const Node& node) {
  if (!node.as<Map>() || node.inputs.size() != 3 || !is_8_bit_number(graph[node.inputs[0]].dtype)) return false;
  return to_string(node.as<Map>()->expr) ==
         to_string(dequantized(operand(graph, node, 0), operand(graph, node, 1), operand(graph, node, 2), DType::kF32));
}

std::variant<ValueId, std::string> scaled_product(Builder& builder, const Node& node,
                                                  const QuantizedOperands& operands) {
  const Graph& graph = builder.graph();
  if (std::optional<std::string> reason = why_slower(graph, node)) return *reason;
  if (node.bias() && !graph[*node.bias()].constant) return "its bias is not a constant";
  std::variant<Weights, std::string> read = read_weights(graph, node, operands);
  if (const auto* reason = std::get_if<std::string>(&read)) return *reason;
  const Weights& weights = std::get<Weights>(read);
  const int64_t channels = std::ssize(weights.scales), zero = operands.grid.zero;
  const Shape& filters = graph[node.inputs[1]].shape;
  if (zero != 0 && node.as<MatMul>() && product(std::span(filters).first(filters.size() - 2)) != 1)
    return "it has a zero point and a batch of weights";
  const int64_t kinds = zero != 0 ? edge_kinds(node) : 1;
  if (kinds * channels > kMostEdgeTerms) return "it has a zero point and a very large padding";

  std::vector<int64_t> sums(channels);
  if (zero != 0) {
    const auto steps = weights.steps.elements<int8_t>();
    for (int64_t i = 0; i < std::ssize(steps); ++i) sums[weights.channel_of(i)] += steps[i];
  }
  const std::vector<double> given =
      node.bias() ? to_doubles(*graph[*node.bias()].constant) : std::vector<double>(channels);
  Tensor bias(DType::kF32, {channels}), scale(DType::kF32, {channels});
  std::vector<double> factors(channels);
  for (int64_t i = 0; i < channels; ++i) {
    scale.elements<float>()[i] = operands.grid.scale * weights.scales[i];
    factors[i] = static_cast<double>(zero) * scale.elements<float>()[i];
    bias.elements<float>()[i] = static_cast<float>(given[i] - factors[i] * static_cast<double>(sums[i]));
  }

  const Value y = graph[node.output()];
  const Shape input_shape = graph[operands.input].shape;
  const std::vector<ValueId> inputs = {operands.input, builder.constant(weights.steps), builder.constant(bias),
                                       builder.constant(scale)};
  const ValueId inner = builder.add(node.op, inputs, y.dtype, y.shape);
  if (kinds == 1) return inner;
  const Window& window = node.as<Conv>()->window;
  const Expr sum = Expr::input(0, y.dtype) + Expr::fetch(1, DType::kF32, edge_position(window, input_shape));
  return builder.add(Map{sum}, {inner, builder.constant(edge_terms(window, weights.steps, factors))}, y.dtype, y.shape);
}

}  // namespace tenon
