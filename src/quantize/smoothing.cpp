#include "quantize/smoothing.h"

#include <algorithm>
#include <cmath>

#include "edit/links.h"
#include "quantize/network.h"

namespace tenon::quantization {
namespace {

using Channels = std::vector<double>;

/// With fewer rows in a sample, a channel's largest value is too uncertain to build on.
constexpr int64_t kLeastRows = 8;
/// By how much the squared error must fall. A Mul costs a little time, and folding none.
constexpr double kGainToFold = 1.1, kGainToMultiply = 1.5;

/// A tensor, with the matrix products that read it.
struct Target {
  std::vector<const Layer*> layers;
  Channels largest;
  Channels energy;  ///< The mean square.
};

/// Calls `body(input channel, output channel, weight)` for each weight of a matrix.
template <class Element, class Body>
void for_each_weight(std::span<Element> weights, const std::vector<int64_t>& shape, int weight_axis, Body body) {
  for (int64_t row = 0, at = 0; row < shape[0]; ++row)
    for (int64_t column = 0; column < shape[1]; ++column, ++at)
      body(weight_axis == 0 ? column : row, weight_axis == 0 ? row : column, weights[at]);
}

double median_of(Channels values) {
  const auto middle = values.begin() + std::ssize(values) / 2;
  std::ranges::nth_element(values, middle);
  return *middle;
}

class Smoother {
 public:
  Smoother(edit::Body& graph, const WeightRule& rule) : graph_(graph), rule_(rule), links_(graph), names_(graph) {}

  bool smooth(const std::string& tensor, const Target& target) {
    const std::vector<std::string*> factors = factors_before(tensor, target);
    const Channels divisors = best_divisors(target, factors.empty() ? kGainToMultiply : kGainToFold);
    if (divisors.empty()) return false;
    for (std::string* factor : factors) *factor = add_divided(*factor, *graph_.constant(*factor), divisors);
    const std::string input = factors.empty() ? add_division(tensor, target, divisors) : tensor;
    for (const Layer* layer : target.layers) {
      edit::Node& node = graph_.nodes[layer->node];
      const Tensor weights = weights_of(*layer);
      std::vector<double> values = to_doubles(weights);
      for_each_weight(std::span(values), weights.shape(), layer->weight_axis,
                      [&](int64_t channel, int64_t, double& weight) { weight *= divisors[channel]; });
      node.inputs[0] = input;
      node.inputs[1] = edit::add_constant(graph_, names_, node.input(1) + "_smoothed",
                                          {tensor_from_doubles(weights.dtype(), weights.shape(), values)});
    }
    return true;
  }

 private:
  const Tensor& weights_of(const Layer& layer) const { return *graph_.constant(graph_.nodes[layer.node].input(1)); }

  template <class Body>
  void visit_weights(const Layer& layer, Body body) const {
    const Tensor weights = convert(weights_of(layer), DType::kF32);
    for_each_weight(weights.elements<float>(), weights.shape(), layer.weight_axis, body);
  }

  /// Of the layers' outputs, from rounding both operands, in units that do not depend on the divisors.
  double expected_error(const Target& target, const Channels& divisors) const {
    double largest = 0, energy = 0, total = 0;
    for (size_t channel = 0; channel < divisors.size(); ++channel) {
      largest = std::max(largest, target.largest[channel] / divisors[channel]);
      energy += target.energy[channel] / (divisors[channel] * divisors[channel]);
    }
    for (const Layer* layer : target.layers) {
      Channels peaks(weights_of(*layer).shape()[layer->weight_axis]);
      double weight_energy = 0;
      visit_weights(*layer, [&](int64_t channel, int64_t output, double weight) {
        const double square = weight * divisors[channel] * weight * divisors[channel];
        weight_energy += square;
        peaks[output] = std::max(peaks[output], square);
      });
      if (!rule_.per_channel) peaks.assign(peaks.size(), std::ranges::max(peaks));
      total += largest * largest * weight_energy;
      for (const double peak : peaks) total += peak * energy;
    }
    return total;
  }

  /// Empty unless some lower the error by `gain`.
  Channels best_divisors(const Target& target, double gain) const {
    const size_t count = target.largest.size();
    Channels weight_peaks(count), best;
    for (const Layer* layer : target.layers) {
      visit_weights(*layer, [&](int64_t channel, int64_t, double weight) {
        weight_peaks[channel] = std::max(weight_peaks[channel], std::abs(weight));
      });
    }
    const double typical = median_of(target.largest), typical_weight = median_of(weight_peaks);
    if (!(typical > 0 && typical_weight > 0)) return {};
    double least_error = expected_error(target, Channels(count, 1)) / gain;
    for (const double strength : {0.3, 0.5, 0.65, 0.8, 1.0}) {
      Channels divisors(count);
      // A channel that was quiet on the samples may not always be, so none is enlarged for that.
      for (size_t i = 0; i < count; ++i) {
        divisors[i] = std::pow(std::max(target.largest[i] / typical, 1.0), strength) /
                      std::pow(std::max(weight_peaks[i] / typical_weight, 0.01), 1 - strength);
      }
      if (const double error = expected_error(target, divisors); error < least_error)
        least_error = error, best = divisors;
    }
    return best;
  }

  /// The inputs that name the scale and the shift of the norm that makes `tensor`, if only the layers would notice
  /// their being divided.
  std::vector<std::string*> factors_before(const std::string& tensor, const Target& target) {
    const auto reads_values = [&](int reader) { return !only_measures(graph_.nodes[reader]); };
    if (links_.is_output(tensor) ||
        std::ranges::count_if(links_.consumers(tensor), reads_values) != std::ssize(target.layers))
      return {};
    const auto is_per_channel = [&](const std::string& name) {
      const Tensor* constant = graph_.constant(name);
      return constant && constant->rank() > 0 && constant->count() == std::ssize(target.largest) &&
             constant->shape().back() == constant->count();
    };
    std::vector<std::string*> factors;
    for (std::optional<int> producer = links_.producer(tensor); producer;) {
      edit::Node& node = graph_.nodes[*producer];
      if (node.is("LayerNormalization") || node.is("RMSNormalization")) {
        if (!is_per_channel(node.input(1)) || !(node.input(2).empty() || is_per_channel(node.input(2)))) return {};
        factors.push_back(&node.inputs[1]);
        if (!node.input(2).empty()) factors.push_back(&node.inputs[2]);
        return factors;
      }
      const auto factor = std::ranges::find_if(node.inputs, is_per_channel);
      if (!(node.is("Mul") || node.is("Add")) || factor == node.inputs.end()) return {};
      factors.push_back(&*factor);
      if (node.is("Mul")) return factors;
      const std::string& other = node.input(factor == node.inputs.begin() ? 1 : 0);
      producer = links_.sole_consumer(other) ? links_.producer(other) : std::nullopt;
    }
    return {};
  }

  std::string add_divided(const std::string& name, const Tensor& factor, const Channels& divisors) {
    Channels values = to_doubles(factor);
    for (size_t channel = 0; channel < values.size(); ++channel) values[channel] /= divisors[channel];
    return edit::add_constant(graph_, names_, name + "_smoothed",
                              {tensor_from_doubles(factor.dtype(), factor.shape(), values)});
  }

  std::string add_division(const std::string& tensor, const Target& target, const Channels& divisors) {
    const Tensor ones = tensor_from_doubles(weights_of(*target.layers.front()).dtype(), {std::ssize(divisors)},
                                            Channels(divisors.size(), 1));
    const std::string output = names_.fresh(tensor + "_smoothed");
    graph_.nodes.push_back({.type = "Mul",
                            .inputs = {tensor, add_divided(tensor + "_factors", ones, divisors)},
                            .outputs = {output},
                            .name = names_.fresh(output + "/Mul")});
    return output;
  }

  edit::Body& graph_;
  const WeightRule& rule_;
  edit::Links links_;
  edit::Names names_;
};

void measure(std::map<std::string, Target>& targets, const Network& network, std::span<const Sample> samples,
             const BuildEnvironment& environment) {
  const auto add_outputs = [&](Builder& builder) {
    for (const auto& [name, target] : targets) {
      const ValueId x = builder.cast(network.tensors.at(name), DType::kF32);
      const int axis = builder.graph()[x].rank() - 1;
      const ValueId sizes = builder.elementwise({x}, [](auto e) { return apply(ScalarOp::kAbs, e[0]); });
      const ValueId squares = builder.elementwise({x}, [](auto e) { return e[0] * e[0]; });
      builder.output("largest " + name, reduce_to_axis(builder, sizes, Reduction::kMax, axis));
      builder.output("energy " + name, reduce_to_axis(builder, squares, Reduction::kMean, axis));
    }
  };
  const auto receive = [&](const Sample&, const TensorMap& outputs) {
    for (auto& [name, target] : targets) {
      const Channels largest = to_doubles(outputs.at("largest " + name)),
                     energy = to_doubles(outputs.at("energy " + name));
      target.largest.resize(largest.size());
      target.energy.resize(largest.size());
      for (size_t channel = 0; channel < largest.size(); ++channel) {
        target.largest[channel] = std::max(target.largest[channel], largest[channel]);
        target.energy[channel] += energy[channel] / static_cast<double>(samples.size());
      }
    }
  };
  observe(network.graph, samples, environment, {"Measuring channels", add_outputs, receive});
}

}  // namespace

int smooth(edit::Model& model, const Placement& placement, const WeightRule& rule, std::span<const Sample> samples,
           const ImportOptions& import, const BuildEnvironment& environment) {
  std::map<std::string, Target> targets;
  std::vector<std::string> names;
  for (const Layer& layer : placement.layers) {
    if (layer.is_float() || !layer.stored.empty()) continue;
    names.push_back(placement.sites[layer.input].tensor);
    targets[names.back()].layers.push_back(&layer);
  }
  if (targets.empty()) return 0;
  const Network network = import_network(model, names, import);
  std::erase_if(targets, [&](const auto& entry) {
    const Shape& shape = network.graph[network.tensors.at(entry.first)].shape;
    return product(std::span(shape).first(shape.size() - 1)).max() < kLeastRows;
  });
  if (targets.empty()) return 0;
  measure(targets, network, samples, environment);

  Smoother smoother(model.graph, rule);
  int smoothed = 0;
  // What is not finite is left for the histograms to report.
  for (const auto& [name, target] : targets)
    if (std::ranges::all_of(target.energy, [](double value) { return std::isfinite(value); }))
      smoothed += smoother.smooth(name, target) ? 1 : 0;
  edit::sort_nodes(model.graph);
  edit::remove_dead_code(model.graph);
  return smoothed;
}

}  // namespace tenon::quantization
