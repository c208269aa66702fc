#include "quantize/smoothing.h"

#include <algorithm>

#include "base/parallel.h"
#include "quantize/divisors.h"
#include "quantize/streams.h"

namespace tenon::quantization {
namespace {

using Sizes = std::map<std::string, ChannelSizes>;

/// By how much the squared error must fall. A Mul costs a little time, and folding none.
constexpr double kGainToFold = 1.2, kGainToMultiply = 1.5;
/// A convolution's kernel is short enough for a Mul to tell. And after a SiLU, clipping a few peaks gains as much as
/// evening out channels that differ only a little.
constexpr double kGainToMultiplyImages = 6;

int channel_axis(const Stream& stream, const Value& value) { return stream.is_convolved ? 1 : value.rank() - 1; }

std::vector<std::string> tensors_of(const Stream& stream) {
  std::vector<std::string> names = stream.rounded;
  for (const Crossing& entry : stream.entries) names.push_back(entry.tensor);
  return names;
}

/// Whether all its parts have the same channels, and enough values in each to go by.
bool is_uniform(const Stream& stream, const edit::Body& graph, const Network& network) {
  const Value& first = network.graph[network.tensors.at(stream.rounded.front())];
  const int axis = channel_axis(stream, first);
  const auto is_alike = [&](const std::string& name) {
    const Value& value = network.graph[network.tensors.at(name)];
    return value.rank() == first.rank() && value.shape[axis] == first.shape[axis] && has_enough_positions(value, axis);
  };
  const auto fits = [&](const Factor& factor) {
    const Tensor& constant = *graph.constant(graph.nodes[factor.node].input(factor.input));
    const bool is_filter = stream.is_convolved && factor.input == 1;
    return constant.shape()[factor.axis] == first.shape[axis].max() && (!is_filter || constant.rank() == first.rank());
  };
  return std::ranges::all_of(tensors_of(stream), is_alike) && std::ranges::all_of(stream.divided, fits) &&
         std::ranges::all_of(stream.multiplied, fits);
}

/// Empty unless they are worth it.
Channels divisors_for(const Stream& stream, const edit::Body& graph, const Placement& placement, const Sizes& sizes,
                      bool per_channel) {
  std::vector<RoundedTensor> tensors;
  for (const std::string& name : stream.rounded) {
    if (!sizes.contains(name)) return {};
    RoundedTensor& tensor = tensors.emplace_back(RoundedTensor{sizes.at(name)});
    for (const Layer& layer : placement.layers) {
      if (layer.is_float() || layer.input_tensor != name) continue;
      if (std::ranges::count(stream.multiplied, layer.node, &Factor::node) > 0)
        tensor.layers.push_back({*graph.constant(graph.nodes[layer.node].input(1)), 1 - layer.weight_axis});
    }
  }
  const Divisors divisors = best_divisors(tensors, per_channel);
  const double gain = stream.entries.empty() ? kGainToFold
                      : stream.is_convolved  ? kGainToMultiplyImages
                                             : kGainToMultiply;
  return divisors.error_after * gain > divisors.error_before ? Channels() : divisors.values;
}

/// `like` is one of the stream's tensors.
void divide(edit::Body& graph, edit::Names& names, const Stream& stream, const Channels& divisors, const Value& like,
            const Sizes& sizes, Reaches& reaches) {
  Channels inverses = divisors;
  for (double& value : inverses) value = 1 / value;
  const auto scale = [&](const Factor& factor, const Channels& by) {
    std::string& name = graph.nodes[factor.node].inputs[factor.input];
    name = edit::add_constant(graph, names, name + "_smoothed", {scale_along(*graph.constant(name), factor.axis, by)});
  };
  for (const Factor& factor : stream.divided) scale(factor, inverses);
  for (const Factor& factor : stream.multiplied) scale(factor, divisors);

  const DType dtype = graph.constant(graph.nodes[stream.multiplied.front().node].input(1))->dtype();
  const int trailing_axes = like.rank() - 1 - channel_axis(stream, like);
  edit::Renaming renamed;
  for (const Crossing& entry : stream.entries) {
    const std::string& output = renamed[entry.tensor] = names.fresh(entry.tensor + "_smoothed");
    read_through(graph, names, entry, "Mul", output, along_channels(dtype, trailing_axes, inverses));
  }
  for (const Crossing& exit : stream.exits) {
    read_through(graph, names, exit, "Mul", names.fresh(exit.tensor + "_restored"),
                 along_channels(dtype, trailing_axes, divisors));
  }
  for (const std::string& name : stream.rounded) {
    Channels reach = expected_reach(sizes.at(name));
    std::ranges::transform(reach, inverses, reach.begin(), std::multiplies());
    reaches[renamed.contains(name) ? renamed.at(name) : name] = std::ranges::max(reach);
  }
}

}  // namespace

Reaches smooth(edit::Model& model, const Placement& placement, const WeightRule& rule, std::span<const Sample> samples,
               const ImportOptions& import, const BuildEnvironment& environment) {
  edit::Body& graph = model.graph;
  std::vector<Stream> streams = find_streams(graph, placement);
  // With one scale for all its weights, the convolution before would lose what the one after gains.
  if (!rule.per_channel) std::erase_if(streams, [](const Stream& stream) { return stream.is_convolved; });
  if (streams.empty()) return {};
  std::set<std::string> tensors;
  for (const Stream& stream : streams)
    for (const std::string& name : tensors_of(stream)) tensors.insert(name);
  const Network network = import_network(model, {tensors.begin(), tensors.end()}, import);
  const auto value_of = [&](const std::string& name) -> const Value& {
    return network.graph[network.tensors.at(name)];
  };
  std::erase_if(streams, [&](const Stream& stream) { return !is_uniform(stream, graph, network); });

  std::map<std::string, int> axes;
  for (const Stream& stream : streams)
    for (const std::string& name : stream.rounded) axes[name] = channel_axis(stream, value_of(name));
  const Sizes sizes = measure_channels(network, axes, samples, environment);
  std::vector<Channels> divisors(streams.size());
  parallel_for(std::ssize(streams),
               [&](int64_t i) { divisors[i] = divisors_for(streams[i], graph, placement, sizes, rule.per_channel); });

  Reaches reaches;
  edit::Names names(graph);
  for (size_t i = 0; i < streams.size(); ++i)
    if (!divisors[i].empty())
      divide(graph, names, streams[i], divisors[i], value_of(streams[i].rounded.front()), sizes, reaches);
  edit::sort_nodes(graph);
  edit::remove_dead_code(graph);
  return reaches;
}

}  // namespace tenon::quantization
