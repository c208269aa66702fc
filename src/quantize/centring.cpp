#include "quantize/centring.h"

#include <algorithm>
#include <cmath>

#include "quantize/divisors.h"
#include "quantize/streams.h"

namespace tenon::quantization {
namespace {

/// By how much the squared error must fall.
constexpr double kLeastGain = 1.2;

/// A tensor whose readers can all make up for a shift.
struct Target {
  Crossing crossing;
  std::optional<int> writer;  ///< The convolution whose result it is.
  std::vector<int> convolutions;
  std::vector<int> other_terms;  ///< The convolutions whose results it is added to.
};

bool reads_no_padding(const edit::Node& node, const Tensor& weights) {
  const std::string mode = node.get<std::string>("auto_pad", "NOTSET");
  if (mode.starts_with("SAME")) return weights.count() == weights.shape()[0] * weights.shape()[1];
  return std::ranges::all_of(node.get("pads", std::vector<int64_t>()), [](int64_t size) { return size == 0; });
}

std::optional<Target> target_at(const edit::Body& graph, const edit::Links& links, const std::string& tensor) {
  const auto convolution_of = [&](const std::string& name) {
    const std::optional<int> producer = links.producer(name);
    return producer && is_plain_convolution(graph, graph.nodes[*producer]) ? producer : std::nullopt;
  };
  const std::optional<int> producer = links.producer(tensor);
  // An Add would keep a concatenation or a split from working on bytes.
  if (links.is_output(tensor) ||
      (producer && keeps_values(graph.nodes[*producer]) && !graph.nodes[*producer].is("MaxPool")))
    return std::nullopt;
  Target target{{tensor, value_readers(graph, links, tensor)}, convolution_of(tensor)};
  for (const int reader : target.crossing.readers) {
    const edit::Node& node = graph.nodes[reader];
    if (node.is("Add")) {
      const std::string& other = node.input(node.input(0) == tensor ? 1 : 0);
      const std::optional<int> term = convolution_of(other);
      if (!term || other == tensor || !links.sole_consumer(other)) return std::nullopt;
      target.other_terms.push_back(*term);
    } else if (is_plain_convolution(graph, node) && node.integer("group", 1) == 1 &&
               reads_no_padding(node, *graph.constant(node.input(1)))) {
      target.convolutions.push_back(reader);
    } else {
      return std::nullopt;
    }
  }
  return target;
}

/// Empty unless they are worth it.
Channels centres_of(const ChannelSizes& sizes) {
  Channels centres(sizes.mean.size());
  double before = 0, gain = 0;
  for (size_t i = 0; i < centres.size(); ++i) {
    before += sizes.energy[i];
    if (sizes.nonzero[i] == 0) continue;
    // With only FP8's four significant bits, so that the zeros of a ReLU stay exact.
    int exponent = 0;
    const double fraction = std::frexp(sizes.mean[i] / sizes.nonzero[i], &exponent);
    centres[i] = std::ldexp(std::round(16 * fraction) / 16, exponent);
    gain += 2 * centres[i] * sizes.mean[i] - centres[i] * centres[i] * sizes.nonzero[i];
  }
  // A tensor that never varies would become all zeros, and have no range.
  const double after = before - gain;
  return before > kLeastGain * after && after > 1e-6 * before ? centres : Channels();
}

void add_to_bias(edit::Body& graph, edit::Names& names, int index, Channels terms) {
  edit::Node& node = graph.nodes[index];
  if (!node.input(2).empty())
    std::ranges::transform(terms, to_doubles(*graph.constant(node.input(2))), terms.begin(), std::plus());
  node.inputs.resize(3);
  node.inputs[2] = edit::add_constant(graph, names, node.name + "_centred_bias",
                                      {along_channels(graph.constant(node.input(1))->dtype(), 0, terms)});
}

void shift(edit::Body& graph, edit::Names& names, const Target& target, const Channels& centres, DType dtype,
           int rank) {
  for (const int node : target.convolutions)
    add_to_bias(graph, names, node, response_to({*graph.constant(graph.nodes[node].input(1))}, centres));
  for (const int node : target.other_terms) add_to_bias(graph, names, node, centres);
  Channels negated = centres;
  for (double& value : negated) value = -value;
  if (target.writer) return add_to_bias(graph, names, *target.writer, negated);
  read_through(graph, names, target.crossing, "Add", names.fresh(target.crossing.tensor + "_centred"),
               along_channels(dtype, rank - 2, negated));
}

}  // namespace

int centre(edit::Model& model, const Placement& placement, std::span<const Sample> samples, const ImportOptions& import,
           const BuildEnvironment& environment) {
  edit::Body& graph = model.graph;
  const edit::Links links(graph);
  std::vector<std::pair<Target, DType>> targets;
  std::vector<std::string> tensors;
  for (const Site& site : placement.sites) {
    if (std::optional<Target> target = target_at(graph, links, site.tensor)) {
      targets.emplace_back(*std::move(target), site.dtype);
      tensors.push_back(site.tensor);
    }
  }
  if (targets.empty()) return 0;
  const Network network = import_network(model, tensors, import);
  std::map<std::string, int> axes;
  for (const auto& [target, dtype] : targets) {
    const Value& value = network.graph[network.tensors.at(target.crossing.tensor)];
    // A sum may broadcast.
    const auto is_alike = [&](int term) {
      const Tensor& weights = *graph.constant(graph.nodes[term].input(1));
      return weights.rank() == value.rank() && weights.shape()[0] == value.shape[1].max();
    };
    if (std::ranges::all_of(target.other_terms, is_alike) && has_enough_positions(value, 1))
      axes[target.crossing.tensor] = 1;
  }
  const std::map<std::string, ChannelSizes> sizes = measure_channels(network, axes, samples, environment);

  int centred = 0;
  edit::Names names(graph);
  for (const auto& [target, dtype] : targets) {
    const auto found = sizes.find(target.crossing.tensor);
    const Channels centres = found == sizes.end() ? Channels() : centres_of(found->second);
    if (centres.empty()) continue;
    shift(graph, names, target, centres, dtype, network.graph[network.tensors.at(found->first)].rank());
    ++centred;
  }
  edit::sort_nodes(graph);
  edit::remove_dead_code(graph);
  return centred;
}

}  // namespace tenon::quantization
