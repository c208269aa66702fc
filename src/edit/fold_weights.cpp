#include <algorithm>
#include <cmath>
#include <utility>

#include "edit/links.h"
#include "edit/rewrites.h"

namespace tenon::edit {
namespace {

std::optional<Constant> value_of(const Node& node, const Body& body) {
  if (node.is("Identity")) {
    const auto found = body.initializers.find(node.input(0));
    if (found == body.initializers.end()) return std::nullopt;
    Constant copy = found->second;
    copy.is_input = false;
    return copy;
  }
  if (!node.is("Constant")) return std::nullopt;
  if (const auto* value = node.find<Constant>("value")) return *value;
  if (const auto* value = node.find<int64_t>("value_int")) return {{tensor_from_integers(DType::kI64, {}, {value, 1})}};
  if (const auto* values = node.find<std::vector<int64_t>>("value_ints"))
    return {{tensor_from_integers(DType::kI64, {std::ssize(*values)}, *values)}};
  if (const auto* value = node.find<float>("value_float"))
    return {{tensor_from_doubles(DType::kF32, {}, std::vector<double>{*value})}};
  if (const auto* values = node.find<std::vector<float>>("value_floats"))
    return {
        {tensor_from_doubles(DType::kF32, {std::ssize(*values)}, std::vector<double>(values->begin(), values->end()))}};
  return std::nullopt;
}

/// y = x * scale + shift, by channel.
struct Affine {
  std::vector<double> scale, shift;
};

std::optional<Affine> affine_of(const Node& norm, const Body& body) {
  if (!norm.is("BatchNormalization") || !norm.output(1).empty() || norm.integer("training_mode", 0) != 0) return {};
  std::vector<std::vector<double>> parts;
  for (int i = 1; i <= 4; ++i) {
    const Tensor* tensor = body.constant(norm.input(i));
    if (!tensor || tensor->rank() != 1 || (i > 1 && tensor->count() != std::ssize(parts[0]))) return {};
    parts.push_back(to_doubles(*tensor));
  }
  Affine affine{parts[0], parts[1]};
  for (size_t c = 0; c < affine.scale.size(); ++c) {
    affine.scale[c] /= std::sqrt(parts[3][c] + norm.get("epsilon", 1e-5F));
    affine.shift[c] -= parts[2][c] * affine.scale[c];
  }
  return affine;
}

/// The weights with each output channel scaled. Empty if they do not have that many.
std::optional<Tensor> scaled_weights(const Node& layer, const Tensor& weights, const std::vector<double>& scale) {
  if (weights.rank() < 2 || weights.count() == 0 || !is_float(weights.dtype())) return {};
  const std::vector<int64_t>& shape = weights.shape();
  const bool outputs_first = layer.is("Conv") || (layer.is("Gemm") && layer.integer("transB", 0) != 0);
  const int64_t groups = layer.integer("group", 1), row = weights.count() / shape[0], taps = row / shape[1];
  if (groups < 1 || shape[0] % groups != 0 || (outputs_first ? shape[0] : shape[1] * groups) != std::ssize(scale))
    return {};
  std::vector<double> values = to_doubles(weights);
  for (int64_t i = 0; i < weights.count(); ++i)
    values[i] *= scale[outputs_first ? i / row : i / row / (shape[0] / groups) * shape[1] + i % row / taps];
  Tensor scaled = tensor_from_doubles(weights.dtype(), shape, values);
  // A tiny variance can take 16-bit weights out of range.
  if (!std::ranges::all_of(to_doubles(scaled), [](double value) { return std::isfinite(value); })) return {};
  return scaled;
}

}  // namespace

void absorb_constant_nodes(Body& body) {
  std::vector<Node> kept;
  for (Node& node : body.nodes) {
    const bool is_output = std::ranges::count(body.outputs, node.output(), &Declaration::name) > 0;
    if (std::optional<Constant> value = is_output ? std::nullopt : value_of(node, body)) {
      body.initializers[node.output()] = std::move(*value);
    } else {
      kept.push_back(std::move(node));
    }
  }
  body.nodes = std::move(kept);
}

void fold_batch_norms(Body& body) {
  const Links links(body);
  Names names(body);
  for (Node& norm : body.nodes) {
    std::optional<Affine> affine = affine_of(norm, body);
    const std::optional<int> producer = links.producer(norm.input(0));
    if (!affine || !producer || !links.sole_consumer(norm.input(0))) continue;
    Node& layer = body.nodes[*producer];
    if (!layer.is("Conv") && !layer.is("ConvTranspose") && !layer.is("Gemm")) continue;
    const Tensor *weights = body.constant(layer.input(1)), *bias = body.constant(layer.input(2));
    const int64_t channels = std::ssize(affine->scale);
    if (!weights || (!layer.input(2).empty() && (!bias || bias->shape() != std::vector{channels}))) continue;
    const std::optional<Tensor> scaled = scaled_weights(layer, *weights, affine->scale);
    if (!scaled) continue;
    const std::vector<double> old_bias = bias ? to_doubles(*bias) : std::vector<double>(channels);
    for (int64_t c = 0; c < channels; ++c) affine->shift[c] += layer.get("beta", 1.0F) * old_bias[c] * affine->scale[c];
    layer.attributes.erase("beta");
    const Tensor shift = tensor_from_doubles(scaled->dtype(), {channels}, affine->shift);
    layer.inputs = {layer.input(0), add_constant(body, names, layer.input(1) + "_folded", {*scaled}),
                    add_constant(body, names, norm.input(2) + "_folded", {shift})};
    layer.outputs = std::exchange(norm.outputs, {});
  }
  remove_dead_code(body);
}

}  // namespace tenon::edit
