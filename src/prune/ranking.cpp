#include "prune/ranking.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/arithmetic.h"
#include "quantize/network.h"
#include "quantize/observe.h"

namespace tenon::pruning {
namespace {

using Role = WeightAxis::Role;

/// The sum of squares of each slice.
std::vector<double> squared_norms(const edit::Body& graph, const WeightAxis& weights) {
  const Tensor floats = convert(*graph.constant(graph.nodes[weights.node].inputs[weights.input]), DType::kF32);
  const int64_t run = element_count(std::span(floats.shape()).subspan(weights.along.axis + 1));
  std::vector<double> norms(weights.along.channels.size());
  const float* next = floats.elements<float>().data();
  for (int64_t i = 0; i * run < floats.count(); ++i, next += run)
    norms[i % norms.size()] += std::inner_product(next, next + run, next, 0.0);
  return norms;
}

/// As shares of their sum, so that each layer has the same say whatever its scale.
void add_shares(const std::vector<double>& values, const std::vector<int>& channels, Scores& scores) {
  const double total = std::accumulate(values.begin(), values.end(), 0.0);
  if (total <= 0 || !std::isfinite(total)) return;
  for (size_t i = 0; i < values.size(); ++i) scores[channels[i]] += values[i] / total;
}

/// Each channel's variance over the samples and the positions, for the tensors named.
std::map<std::string, std::vector<double>> variances(const edit::Model& model, const ChannelMap& map,
                                                     const std::vector<std::string>& names, const Samples& samples,
                                                     const BuildEnvironment& environment) {
  const Network network = import_network(model, names, samples.import);
  const auto add_outputs = [&](Builder& builder) {
    for (const auto& [name, id] : network.tensors) {
      const ValueId x = builder.cast(id, DType::kF32);
      const ValueId squares = builder.elementwise({x}, [](std::span<const Expr> e) { return e[0] * e[0]; });
      builder.output("mean " + name, reduce_to_axis(builder, x, Reduction::kMean, map.tensors.at(name).axis));
      builder.output("square " + name, reduce_to_axis(builder, squares, Reduction::kMean, map.tensors.at(name).axis));
    }
  };
  std::map<std::string, std::vector<double>> averages, result;
  const auto receive = [&](const Sample&, const TensorMap& outputs) {
    for (const auto& [name, tensor] : outputs) {
      std::vector<double>& average = averages[name];
      average.resize(tensor.count());
      for (size_t i = 0; const float value : tensor.elements<float>())
        average[i++] += value / static_cast<double>(samples.items.size());
    }
  };
  observe(network.graph, samples.items, environment, {"ranking channels", add_outputs, receive});
  for (const auto& [name, id] : network.tensors)
    std::ranges::transform(averages.at("square " + name), averages.at("mean " + name), std::back_inserter(result[name]),
                           [](double square, double mean) { return std::max(square - mean * mean, 0.0); });
  return result;
}

}  // namespace

BatchNormScales batch_norm_scales(const edit::Body& graph) {
  BatchNormScales scales;
  for (const edit::Node& node : graph.nodes)
    if (const Tensor* scale = node.is("BatchNormalization") ? graph.constant(node.input(1)) : nullptr)
      scales[node.output()] = to_doubles(*scale);
  return scales;
}

Scores scores_by_norm(const edit::Body& graph, const ChannelMap& map) {
  Scores written(map.pinned_because.size()), read = written;
  for (const WeightAxis& weights : map.weights)
    if (weights.role != Role::kFollows)
      add_shares(squared_norms(graph, weights), weights.along.channels, weights.role == Role::kWrites ? written : read);
  std::ranges::transform(written, read, written.begin(), std::multiplies());
  return written;
}

Scores scores_by_batch_norm(const BatchNormScales& scales, const ChannelMap& map, Scores fallback) {
  Scores scores(fallback.size());
  std::vector<bool> has_scale(fallback.size());
  for (auto [name, values] : scales) {
    const auto found = map.tensors.find(name);
    if (found == map.tensors.end() || found->second.axis != 1) continue;
    for (double& value : values) value = std::abs(value);
    add_shares(values, found->second.channels, scores);
    for (const int channel : found->second.channels) has_scale[channel] = true;
  }
  for (size_t channel = 0; channel < scores.size(); ++channel)
    if (has_scale[channel]) fallback[channel] = scores[channel];
  return fallback;
}

Scores scores_by_activation(const edit::Model& model, const ChannelMap& map, const Samples& samples,
                            const BuildEnvironment& environment) {
  std::vector<std::string> inputs;
  for (const WeightAxis& weights : map.weights)
    if (weights.role == Role::kReads) inputs.push_back(model.graph.nodes[weights.node].input(0));
  // Norms decide between channels that never varied: one may only have been silent on these samples.
  constexpr double kTieBreak = 1e-6;
  Scores scores = scores_by_norm(model.graph, map);
  for (double& score : scores) score *= kTieBreak;
  if (inputs.empty()) return scores;
  const auto by_tensor = variances(model, map, inputs, samples, environment);
  for (const WeightAxis& weights : map.weights) {
    if (weights.role != Role::kReads) continue;
    std::vector<double> parts = squared_norms(model.graph, weights);
    std::ranges::transform(parts, by_tensor.at(model.graph.nodes[weights.node].input(0)), parts.begin(),
                           std::multiplies());
    add_shares(parts, weights.along.channels, scores);
  }
  return scores;
}

std::vector<bool> choose_channels(const ChannelMap& map, const Scores& scores, double fraction, int multiple) {
  std::vector<std::vector<int>> homes(scores.size());
  for (int tensor = 0; const auto& [name, along] : map.tensors) {
    for (const int channel : along.channels)
      if (homes[channel].empty() || homes[channel].back() != tensor) homes[channel].push_back(tensor);
    ++tensor;
  }
  std::map<std::vector<int>, std::vector<int>> sets;
  for (int channel = 0; channel < std::ssize(scores); ++channel)
    if (!homes[channel].empty() && map.pinned_because[channel].empty()) sets[homes[channel]].push_back(channel);

  std::vector<bool> is_kept(scores.size(), true);
  for (auto& [tensors, channels] : sets) {
    const double wanted = (1 - fraction) * static_cast<double>(channels.size());
    const int64_t kept = std::max<int64_t>(std::llround(wanted / multiple), 1) * multiple;
    std::ranges::stable_sort(channels, std::greater(), [&](int channel) { return scores[channel]; });
    for (int64_t i = kept; i < std::ssize(channels); ++i) is_kept[channels[i]] = false;
  }
  return is_kept;
}

}  // namespace tenon::pruning
