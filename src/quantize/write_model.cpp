// x -> layer(weights)   becomes   x -> QuantizeLinear -> DequantizeLinear -> layer(DequantizeLinear(8-bit weights))
#include "quantize/write_model.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "edit/links.h"
#include "quantize/ties.h"

namespace tenon::quantization {
namespace {

class Writer {
 public:
  Writer(edit::Body& graph, const Placement& placement, const Choice& choice, const WeightRule& rule)
      : graph_(graph), placement_(placement), choice_(choice), rule_(rule), links_(graph), names_(graph) {}

  void write() {
    TiedScales tied = tied_scales(placement_, choice_.grids);
    // Biases come first: a sum that is added for one reads the product's output under a new name.
    for (size_t layer = 0; layer < placement_.layers.size(); ++layer) {
      if (!choice_.quantized[layer]) continue;
      const std::vector<double> bias = correct_bias(placement_.layers[layer], choice_.corrections[layer]);
      std::vector<double> least = least_scales(placement_.layers[layer], bias);
      const std::vector<double>& shared = tied[static_cast<int>(layer)];
      for (size_t channel = 0; channel < shared.size(); ++channel)
        least[channel] = std::max(least[channel], shared[channel]);
      replace_weights(placement_.layers[layer], least);
    }
    round_activations();
    graph_.nodes.insert(graph_.nodes.end(), added_.begin(), added_.end());
    edit::sort_nodes(graph_);
    edit::remove_dead_code(graph_);
  }

 private:
  std::string add_constant(const std::string& name, Tensor tensor) {
    return edit::add_constant(graph_, names_, name, {std::move(tensor)});
  }

  /// Gives the name of its output.
  std::string add_node(const std::string& type, std::vector<std::string> inputs, const std::string& output) {
    const std::string name = names_.fresh(output);
    added_.push_back(
        {.type = type, .inputs = std::move(inputs), .outputs = {name}, .name = names_.fresh(name + "/" + type)});
    return name;
  }

  const Tensor& weights_of(const Layer& layer) const { return *graph_.constant(graph_.nodes[layer.node].input(1)); }

  /// The input that names the layer's bias, if that is a constant with one value for each channel.
  std::string* find_bias(edit::Node& node, int64_t channels) {
    const auto fits = [&](const std::string& name) {
      const Tensor* bias = graph_.constant(name);
      return bias && bias->rank() > 0 && bias->count() == channels && bias->shape().back() == channels;
    };
    if (!node.is("MatMul")) return fits(node.input(2)) && node.get("beta", 1.0F) == 1 ? &node.inputs[2] : nullptr;
    const std::optional<int> reader = links_.sole_consumer(node.output());
    if (!reader || !graph_.nodes[*reader].is("Add")) return nullptr;
    std::vector<std::string>& terms = graph_.nodes[*reader].inputs;
    const auto found = std::ranges::find_if(terms, fits);
    return found == terms.end() ? nullptr : &*found;
  }

  /// Gives the bias as it then is.
  std::vector<double> correct_bias(const Layer& layer, const std::vector<float>& correction) {
    edit::Node& node = graph_.nodes[layer.node];
    const Tensor weights = weights_of(layer);
    const int64_t channels = weights.shape()[layer.weight_axis];
    std::string* const input = find_bias(node, channels);
    std::vector<double> bias = input ? to_doubles(*graph_.constant(*input)) : std::vector<double>(channels);
    if (correction.empty()) return bias;
    for (int64_t channel = 0; channel < channels; ++channel) bias[channel] += correction[channel];
    const auto add_bias = [&](std::vector<int64_t> shape) {
      return add_constant(layer.name + "_bias", tensor_from_doubles(weights.dtype(), std::move(shape), bias));
    };
    if (input) {
      *input = add_bias(graph_.constant(*input)->shape());
    } else if (!node.is("MatMul") && node.input(2).empty()) {
      node.attributes.erase("beta");
      node.inputs.resize(2);
      node.inputs.push_back(add_bias({channels}));
    } else {
      std::vector<int64_t> shape(node.is("Conv") ? weights.rank() - 1 : 1, 1);
      shape[0] = channels;
      const std::string output = std::exchange(node.outputs[0], names_.fresh(node.output() + "_uncorrected"));
      added_.push_back({.type = "Add",
                        .inputs = {node.output(), add_bias(shape)},
                        .outputs = {output},
                        .name = names_.fresh(layer.name + "/correction")});
    }
    return bias;
  }

  /// Other runtimes store a bias as int32, in units of the two scales' product. A channel whose weights are all but
  /// zero gets a scale at which it still fits.
  std::vector<double> least_scales(const Layer& layer, const std::vector<double>& bias) const {
    if (rule_.dtype != DType::kI8) return {};
    std::vector<double> least(bias.size());
    std::ranges::transform(bias, least.begin(),
                           [&](double value) { return std::abs(value) / choice_.grids[layer.input].scale * 0x1p-30; });
    return rule_.per_channel ? least : std::vector{std::ranges::max(least)};
  }

  void replace_weights(const Layer& layer, const std::vector<double>& least) {
    std::string& input = graph_.nodes[layer.node].inputs[1];
    const std::optional<int> axis = rule_.per_channel ? std::optional(layer.weight_axis) : std::nullopt;
    const QuantizedWeights weights = quantize_weights(weights_of(layer), rule_.dtype, axis, least);
    std::string& dequantized = weights_[{input, axis, to_doubles(weights.scales)}];
    if (dequantized.empty()) {
      dequantized =
          add_node("DequantizeLinear",
                   {add_constant(input + "_quantized", weights.stored), add_constant(input + "_scale", weights.scales),
                    add_constant(input + "_zero_point", Tensor(rule_.dtype, weights.scales.shape()))},
                   input + "_dequantized");
      if (axis) added_.back().attributes["axis"] = int64_t{*axis};
    }
    input = dequantized;
  }

  /// The name of the site's values after rounding.
  const std::string& rounded(int index) {
    std::string& name = rounded_[index];
    if (!name.empty()) return name;
    const Site& site = placement_.sites[index];
    const Grid& grid = choice_.grids[index];
    const double scale_value = grid.scale, zero_value = grid.zero_point;
    const std::string scale =
        add_constant(site.tensor + "_scale", tensor_from_doubles(site.dtype, {}, {&scale_value, 1}));
    const std::string zero =
        add_constant(site.tensor + "_zero_point", tensor_from_doubles(grid.dtype, {}, {&zero_value, 1}));
    const std::string steps = add_node("QuantizeLinear", {site.tensor, scale, zero}, site.tensor + "_quantized");
    if (is_float(grid.dtype)) {
      // Given a zero point, ONNX Runtime 1.32 takes float8 for unsigned, and drops a Relu that comes before.
      added_.back().inputs.pop_back();
      added_.back().attributes["output_dtype"] = static_cast<int64_t>(grid.dtype);
    }
    return name = add_node("DequantizeLinear", {steps, scale, zero}, site.tensor + "_dequantized");
  }

  void round_activations() {
    std::set<int> float_layers;
    for (size_t index = 0; index < placement_.layers.size(); ++index) {
      const Layer& layer = placement_.layers[index];
      if (choice_.quantized[index]) {
        graph_.nodes[layer.node].inputs[0] = rounded(layer.input);
      } else {
        float_layers.insert(layer.node);
      }
    }
    const std::vector<bool> stored = stored_sites(placement_, choice_.quantized);
    for (int index = 0; index < std::ssize(placement_.sites); ++index) {
      if (!stored[index]) continue;
      const Site& site = placement_.sites[index];
      for (const int reader : links_.consumers(site.tensor)) {
        if (only_measures(graph_.nodes[reader]) || (site.is_root && float_layers.contains(reader))) continue;
        edit::redirect_reads(graph_.nodes[reader], {{site.tensor, rounded(index)}});
      }
    }
  }

  edit::Body& graph_;
  const Placement& placement_;
  const Choice& choice_;
  const WeightRule& rule_;
  edit::Links links_;
  edit::Names names_;
  std::vector<edit::Node> added_;
  std::map<int, std::string> rounded_;
  /// By the float weights, the axis and the scales, so that layers that shared weights still do.
  std::map<std::tuple<std::string, std::optional<int>, std::vector<double>>, std::string> weights_;
};

}  // namespace

edit::Model write_model(edit::Model model, const Placement& placement, const Choice& choice, const WeightRule& rule) {
  Writer(model.graph, placement, choice, rule).write();
  return model;
}

}  // namespace tenon::quantization
