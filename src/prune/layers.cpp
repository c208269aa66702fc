#include "prune/layers.h"

#include <algorithm>
#include <cmath>

namespace tenon::pruning {
namespace {

/// Calls `visit(group, row, column, index in the tensor)` for each weight.
template <class Visit>
void for_each_weight(const Layer& layer, Visit visit) {
  for (int64_t group = 0; group < layer.groups; ++group)
    for (int64_t output = 0; output < layer.outputs; ++output)
      for (int64_t input = 0; input < layer.inputs; ++input)
        for (int64_t tap = 0; tap < layer.taps; ++tap)
          visit(group, tap * layer.inputs + input, output,
                layer.outputs_first ? ((group * layer.outputs + output) * layer.inputs + input) * layer.taps + tap
                                    : input * layer.outputs + output);
}

Tensor stored_as(DType dtype, const Tensor& floats, const edit::Node& node) {
  Tensor stored = convert(floats, dtype);
  const Tensor rounded = convert(stored, DType::kF32);
  if (!std::ranges::all_of(rounded.elements<float>(), [](float value) { return std::isfinite(value); }))
    fail(ErrorCode::kUnsupported,
         "the weights of layer {} are not all finite in {}. Check that the model gives finite results on these samples",
         quote(node.label()), name_of(dtype));
  return stored;
}

}  // namespace

std::optional<Layer> layer_at(const edit::Body& graph, int node) {
  const edit::Node& at = graph.nodes[node];
  const Tensor *weights = graph.constant(at.input(1)), *bias = graph.constant(at.input(2));
  if (!weights || !is_float(weights->dtype()) || weights->count() == 0 || graph.constant(at.input(0))) return {};
  const std::vector<int64_t>& shape = weights->shape();
  const bool is_plain_gemm =
      at.is("Gemm") && at.integer("transA", 0) == 0 && at.get("alpha", 1.0F) == 1 && at.get("beta", 1.0F) == 1;
  Layer layer{node};
  if (at.is("Conv") && shape.size() >= 3) {
    layer.groups = at.integer("group", 1);
    if (layer.groups < 1 || shape[0] % layer.groups != 0) return {};
  } else if ((at.is("MatMul") || is_plain_gemm) && shape.size() == 2) {
    layer.outputs_first = at.integer("transB", 0) != 0;
  } else {
    return {};
  }
  layer.outputs = shape[layer.outputs_first ? 0 : 1] / layer.groups;
  layer.inputs = shape[layer.outputs_first ? 1 : 0];
  layer.taps = weights->count() / shape[0] / shape[1];
  const int64_t channels = layer.groups * layer.outputs;
  const bool has_bias_by_channel =
      bias && bias->rank() > 0 && bias->count() == channels && bias->shape().back() == channels;
  return at.input(2).empty() || has_bias_by_channel ? std::optional(layer) : std::nullopt;
}

void ConstantSetter::set(int node, size_t input, Tensor tensor) {
  edit::Node& reader = graph_.nodes[node];
  reader.inputs.resize(std::max(reader.inputs.size(), input + 1));
  std::string& name = reader.inputs[input];
  const bool is_own = graph_.initializers.contains(name) && links_.consumers(name).size() <= 1 &&
                      !links_.is_output(name) && std::ranges::count(reader.inputs, name) == 1;
  if (!is_own) name = names_.fresh(name.empty() ? reader.label() + "_input" : name);
  graph_.initializers[name] = {std::move(tensor)};
}

std::vector<Affine> read_layer(const edit::Body& graph, const Layer& layer) {
  const edit::Node& node = graph.nodes[layer.node];
  const Tensor floats = convert(*graph.constant(node.input(1)), DType::kF32);
  const std::span<const float> weights = floats.elements<float>();
  std::vector<Affine> groups(
      layer.groups, {{layer.depth(), layer.outputs}, std::vector<float>(node.is("MatMul") ? 0 : layer.outputs)});
  for_each_weight(layer, [&](int64_t group, int64_t row, int64_t column, int64_t index) {
    groups[group].weights[row][column] = weights[index];
  });
  if (const Tensor* bias = graph.constant(node.input(2))) {
    const std::vector<double> values = to_doubles(*bias);
    for (int64_t i = 0; i < bias->count() && !node.is("MatMul"); ++i)
      groups[i / layer.outputs].bias[i % layer.outputs] = static_cast<float>(values[i]);
  }
  return groups;
}

void write_layer(const edit::Body& graph, const Layer& layer, const std::vector<Affine>& groups,
                 ConstantSetter& setter) {
  const edit::Node& node = graph.nodes[layer.node];
  const Tensor old = *graph.constant(node.input(1));
  Tensor floats(DType::kF32, old.shape());
  const std::span<float> weights = floats.elements<float>();
  for_each_weight(layer, [&](int64_t group, int64_t row, int64_t column, int64_t index) {
    weights[index] = groups[group].weights[row][column];
  });
  setter.set(layer.node, 1, stored_as(old.dtype(), floats, node));
  if (groups[0].bias.empty()) return;
  Tensor bias(DType::kF32, {layer.groups * layer.outputs});
  for (int64_t group = 0; group < layer.groups; ++group)
    std::ranges::copy(groups[group].bias, bias.elements<float>().begin() + group * layer.outputs);
  setter.set(layer.node, 2, stored_as(old.dtype(), bias, node));
}

}  // namespace tenon::pruning
