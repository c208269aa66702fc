#include "quantize/smoothing.h"

#include <algorithm>
#include <cmath>

#include "edit/links.h"
#include "quantize/divisors.h"
#include "quantize/network.h"

namespace tenon::quantization {
namespace {

/// With fewer positions in a sample, a channel's largest value is too uncertain to build on.
constexpr int64_t kLeastPositions = 8;
/// By how much the squared error must fall. A Mul costs a little time, and folding none.
constexpr double kGainToFold = 1.2, kGainToMultiply = 1.5;

/// An input of a node that names a constant with an element or a slice for each channel.
struct Factor {
  int node = 0;
  int input = 0;
  int axis = 0;
};

/// A tensor, with the layers that read it.
struct Target {
  std::vector<const Layer*> layers;
  bool is_convolved = false;
  /// Dividing these divides the tensor, and nothing but the layers would notice. May be empty.
  std::vector<Factor> factors;
  ChannelSizes sizes;
};

class Smoother {
 public:
  Smoother(edit::Body& graph, const WeightRule& rule) : graph_(graph), rule_(rule), links_(graph), names_(graph) {}

  std::map<std::string, Target> find_targets(const Placement& placement) const {
    std::map<std::string, Target> convolved, targets;
    for (const Layer& layer : placement.layers) {
      const edit::Node& node = graph_.nodes[layer.node];
      if (layer.is_float() || node.integer("group", 1) != 1) continue;
      (node.is("Conv") ? convolved : targets)[layer.input_tensor].layers.push_back(&layer);
    }
    for (auto& [tensor, target] : targets)
      if (are_only_readers(target, tensor)) target.factors = norm_before(tensor, channels_of(target));
    // With one scale for all its weights, the convolution before would lose what this one gains.
    if (!rule_.per_channel) return targets;
    for (auto& [tensor, target] : convolved) {
      target.is_convolved = true;
      if (are_only_readers(target, tensor)) target.factors = convolution_before(tensor);
      if (!target.factors.empty()) targets.emplace(tensor, target);
    }
    return targets;
  }

  bool smooth(const std::string& tensor, const Target& target) {
    std::vector<LayerWeights> weights;
    weights.reserve(target.layers.size());
    for (const Layer* layer : target.layers) weights.push_back(weights_of(*layer));
    const Channels divisors =
        best_divisors(target.sizes, weights, rule_.per_channel, target.factors.empty() ? kGainToMultiply : kGainToFold);
    if (divisors.empty()) return false;
    Channels inverses = divisors;
    for (double& value : inverses) value = 1 / value;
    for (const Factor& factor : target.factors) scale(factor, inverses);
    const std::string input =
        target.factors.empty() ? add_product(tensor, weights[0].values.dtype(), inverses) : tensor;
    for (const Layer* layer : target.layers) {
      graph_.nodes[layer->node].inputs[0] = input;
      scale({layer->node, 1, 1 - layer->weight_axis}, divisors);
    }
    return true;
  }

 private:
  LayerWeights weights_of(const Layer& layer) const {
    return {*graph_.constant(graph_.nodes[layer.node].input(1)), 1 - layer.weight_axis};
  }

  int64_t channels_of(const Target& target) const {
    const LayerWeights weights = weights_of(*target.layers.front());
    return weights.values.shape()[weights.input_axis];
  }

  bool are_only_readers(const Target& target, const std::string& tensor) const {
    const auto reads_values = [&](int reader) { return !only_measures(graph_.nodes[reader]); };
    return !links_.is_output(tensor) &&
           std::ranges::count_if(links_.consumers(tensor), reads_values) == std::ssize(target.layers);
  }

  std::optional<int> private_producer(const std::string& tensor) const {
    return links_.sole_consumer(tensor) ? links_.producer(tensor) : std::nullopt;
  }

  /// Its weights and bias, if only operators that a positive factor passes through lie between.
  std::vector<Factor> convolution_before(const std::string& tensor) const {
    for (std::optional<int> at = links_.producer(tensor); at; at = private_producer(graph_.nodes[*at].input(0))) {
      const edit::Node& node = graph_.nodes[*at];
      if (node.is("Relu") || node.is("LeakyRelu") || node.is("MaxPool") || node.is("AveragePool")) continue;
      if (!node.is("Conv") || !graph_.constant(node.input(1))) break;
      if (node.input(2).empty()) return {{*at, 1}};
      if (graph_.constant(node.input(2))) return {{*at, 1}, {*at, 2}};
      break;
    }
    return {};
  }

  /// Its scale and shift, whether it is one node or ends in a Mul and an Add.
  std::vector<Factor> norm_before(const std::string& tensor, int64_t channels) const {
    std::vector<Factor> factors;
    const auto add = [&](int node, int input) {
      const Tensor* constant = graph_.constant(graph_.nodes[node].input(input));
      if (!constant || constant->rank() == 0 || constant->count() != channels || constant->shape().back() != channels)
        return false;
      factors.push_back({node, input, constant->rank() - 1});
      return true;
    };
    for (std::optional<int> at = links_.producer(tensor); at;) {
      const edit::Node& node = graph_.nodes[*at];
      if (node.is("LayerNormalization") || node.is("RMSNormalization")) {
        if (add(*at, 1) && (node.input(2).empty() || add(*at, 2))) return factors;
        break;
      }
      if (!(node.is("Mul") || node.is("Add")) || !(add(*at, 0) || add(*at, 1))) break;
      if (node.is("Mul")) return factors;
      at = private_producer(node.input(1 - factors.back().input));
    }
    return {};
  }

  void scale(const Factor& factor, const Channels& by) {
    std::string& name = graph_.nodes[factor.node].inputs[factor.input];
    name =
        edit::add_constant(graph_, names_, name + "_smoothed", {scale_along(*graph_.constant(name), factor.axis, by)});
  }

  std::string add_product(const std::string& tensor, DType dtype, const Channels& by) {
    const std::string output = names_.fresh(tensor + "_smoothed");
    const std::string factors =
        edit::add_constant(graph_, names_, output + "_factors", {tensor_from_doubles(dtype, {std::ssize(by)}, by)});
    graph_.nodes.push_back(
        {.type = "Mul", .inputs = {tensor, factors}, .outputs = {output}, .name = names_.fresh(output + "/Mul")});
    return output;
  }

  edit::Body& graph_;
  const WeightRule& rule_;
  edit::Links links_;
  edit::Names names_;
};

int channel_axis(const Target& target, const Value& value) { return target.is_convolved ? 1 : value.rank() - 1; }

void measure(std::map<std::string, Target>& targets, const Network& network, std::span<const Sample> samples,
             const BuildEnvironment& environment) {
  const auto add_outputs = [&](Builder& builder) {
    for (const auto& [name, target] : targets) {
      const ValueId x = builder.cast(network.tensors.at(name), DType::kF32);
      const int axis = channel_axis(target, builder.graph()[x]);
      const ValueId squares = builder.elementwise({x}, [](auto e) { return e[0] * e[0]; });
      builder.output("peak " + name, reduce_to_axis(builder, squares, Reduction::kMax, axis));
      builder.output("energy " + name, reduce_to_axis(builder, squares, Reduction::kMean, axis));
    }
  };
  const auto receive = [&](const Sample&, const TensorMap& outputs) {
    for (auto& [name, target] : targets) {
      const Channels peaks = to_doubles(outputs.at("peak " + name)), energy = to_doubles(outputs.at("energy " + name));
      ChannelSizes& sizes = target.sizes;
      sizes.largest.resize(peaks.size());
      sizes.energy.resize(peaks.size());
      for (size_t channel = 0; channel < peaks.size(); ++channel) {
        sizes.largest[channel] = std::max(sizes.largest[channel], std::sqrt(peaks[channel]));
        sizes.energy[channel] += energy[channel] / static_cast<double>(samples.size());
      }
    }
  };
  observe(network.graph, samples, environment, {"Measuring channels", add_outputs, receive});
}

}  // namespace

int smooth(edit::Model& model, const Placement& placement, const WeightRule& rule, std::span<const Sample> samples,
           const ImportOptions& import, const BuildEnvironment& environment) {
  Smoother smoother(model.graph, rule);
  std::map<std::string, Target> targets = smoother.find_targets(placement);
  if (targets.empty()) return 0;
  std::vector<std::string> names;
  names.reserve(targets.size());
  for (const auto& [name, target] : targets) names.push_back(name);
  const Network network = import_network(model, names, import);
  std::erase_if(targets, [&](const auto& entry) {
    const Value& value = network.graph[network.tensors.at(entry.first)];
    return product(value.shape).max() < kLeastPositions * value.shape[channel_axis(entry.second, value)].max();
  });
  if (targets.empty()) return 0;
  measure(targets, network, samples, environment);

  int smoothed = 0;
  // What is not finite is left for the histograms to report.
  for (const auto& [name, target] : targets)
    if (std::ranges::all_of(target.sizes.energy, [](double value) { return std::isfinite(value); }))
      smoothed += smoother.smooth(name, target) ? 1 : 0;
  edit::sort_nodes(model.graph);
  edit::remove_dead_code(model.graph);
  return smoothed;
}

}  // namespace tenon::quantization
