#include "prune/refit.h"

#include <algorithm>

#include "base/parallel.h"
#include "prune/moments.h"
#include "prune/resumable_run.h"
#include "quantize/network.h"

namespace tenon::pruning {
namespace {

/// Every sample's run waits at each layer with its tensors in memory.
constexpr double kMostBytesHeld = 4e9;
/// The solver holds two square matrices of a layer's depth: 8.6 GB at this one.
constexpr int64_t kMaxDepth = 32768;

/// A layer's tensors, by name.
struct Site {
  std::string input, output;
  std::string shortcut;  ///< What is added to the output, if that is all that reads it.
};

Site site_of(const edit::Body& graph, const edit::Links& links, const Layer& layer) {
  Site site{graph.nodes[layer.node].input(0), graph.nodes[layer.node].output()};
  const std::optional<int> reader = links.sole_consumer(site.output);
  if (!reader || !graph.nodes[*reader].is("Add")) return site;
  for (const std::string& other : graph.nodes[*reader].inputs)
    if (links.producer(other).value_or(layer.node) < layer.node) site.shortcut = other;
  return site;
}

/// One of the two models, and where each sample's run of it has got to.
struct Side {
  Side(const edit::Model& model, const std::vector<std::string>& tensors, const ImportOptions& options)
      : network(import_network(model, tensors, options, Optimize::kNo)),
        uses(network.graph),
        last_uses(ResumableRun::last_uses(network.graph)) {}

  int producer(const std::string& name) const { return uses.producer[network.tensors.at(name)]; }

  /// The first of the primitives that the layer became.
  int start_of(const Site& site) const {
    int first = producer(site.output);
    for (std::vector<int> pending = {first}; !pending.empty();) {
      const Node& node = network.graph.nodes[pending.back()];
      first = std::min(first, pending.back());
      pending.pop_back();
      for (const ValueId input : node.inputs)
        if (input != network.tensors.at(site.input) && uses.producer[input] >= 0)
          pending.push_back(uses.producer[input]);
    }
    return first;
  }

  double bytes_held_before(int node) const {
    double bytes = 0;
    for (ValueId id = 0; id < std::ssize(network.graph.values); ++id) {
      const Value& value = network.graph[id];
      if (!value.constant && uses.producer[id] < node && last_uses[id] >= node)
        bytes += static_cast<double>(product(value.shape).typical()) * size_of(value.dtype);
    }
    return bytes;
  }

  std::optional<Tensor> floats(size_t sample, const std::string& name) const {
    const Tensor* tensor = name.empty() ? nullptr : runs[sample].find(network.tensors.at(name));
    return tensor ? std::optional(convert(*tensor, DType::kF32)) : std::nullopt;
  }

  Network network;
  Uses uses;
  std::vector<int> last_uses;
  std::vector<ResumableRun> runs;
};

/// The original's output in the channels that are left, plus what the shortcut has lost, which this layer can put back.
Tensor wanted_output(const Side& original, const Side& pruned, size_t sample, const Site& site,
                     const KeptChannels& kept) {
  const auto in_kept_channels = [&](const Tensor& tensor) {
    const auto found = kept.find(site.output);
    return found == kept.end() ? tensor : take(tensor, found->second);
  };
  const Tensor whole = original.floats(sample, site.output).value();
  Tensor output = in_kept_channels(whole);
  const std::optional<Tensor> was = original.floats(sample, site.shortcut), is = pruned.floats(sample, site.shortcut);
  if (!was || !is || was->shape() != whole.shape() || is->shape() != output.shape()) return output;
  const Tensor was_kept = in_kept_channels(*was);
  Tensor wanted = Tensor::uninitialized(DType::kF32, output.shape());
  const std::span<float> sum = wanted.elements<float>();
  std::ranges::transform(was_kept.elements<float>(), is->elements<float>(), sum.begin(), std::minus());
  std::ranges::transform(sum, output.elements<float>(), sum.begin(), std::plus());
  return wanted;
}

std::vector<Moments> collect(Side& original, Side& pruned, const edit::Body& graph, const Layer& layer,
                             const Site& site, const KeptChannels& kept) {
  const edit::Node& node = graph.nodes[layer.node];
  const std::vector<int64_t>& filters = graph.constant(node.input(1))->shape();
  MomentCollector collector(layer, pruned.runs.size());
  const int start = pruned.start_of(site);
  for (size_t sample = 0; sample < pruned.runs.size(); ++sample) {
    original.runs[sample].run_to(original.producer(site.output) + 1, original.network.graph, original.last_uses);
    pruned.runs[sample].run_to(start, pruned.network.graph, pruned.last_uses);
    const Tensor input = pruned.floats(sample, site.input).value();
    const Tensor wanted = wanted_output(original, pruned, sample, site, kept);
    node.is("Conv") ? collector.add_convolution(input, wanted, node, filters) : collector.add_product(input, wanted);
  }
  return std::move(collector).finish();
}

}  // namespace

size_t refit(const edit::Model& original, edit::Model& pruned, const std::vector<Layer>& layers, Pattern pattern,
             const KeptChannels& kept, const Samples& samples, const BuildEnvironment& environment) {
  const edit::Links links(pruned.graph);
  ConstantSetter setter(pruned.graph);
  std::vector<Site> sites;
  std::vector<std::string> tensors;
  for (const Layer& layer : layers) {
    if (layer.depth() > kMaxDepth)
      fail(ErrorCode::kUnsupported,
           "each output of layer {} has {} weights, and at most {} can be refitted. Leave it out with --exclude",
           quote(pruned.graph.nodes[layer.node].label()), layer.depth(), kMaxDepth);
    // Adds the missing biases now, so that the graph keeps its form while the runs are under way.
    write_layer(pruned.graph, layer, read_layer(pruned.graph, layer), setter);
    const Site& site = sites.emplace_back(site_of(pruned.graph, links, layer));
    tensors.insert(tensors.end(), {site.input, site.output, site.shortcut});
  }
  std::erase(tensors, "");
  Side was(original, tensors, samples.import), is(pruned, tensors, samples.import);

  double bytes = 1;
  for (const Site& site : sites)
    if (is.producer(site.output) >= 0)
      bytes = std::max(bytes,
                       was.bytes_held_before(was.producer(site.output) + 1) + is.bytes_held_before(is.start_of(site)));
  const std::vector<Sample> taken =
      spread_of(samples.items, static_cast<size_t>(std::max(kMostBytesHeld / bytes, 1.0)));
  if (taken.size() < samples.items.size() && environment.notice)
    environment.notice(format("refitting to {} of the samples, which take {} each", taken.size(), format_bytes(bytes)));
  for (const Sample& sample : taken) {
    const TensorMap inputs = sample.read();
    was.runs.emplace_back(was.network.graph, inputs);
    is.runs.emplace_back(is.network.graph, inputs);
  }

  const int total = static_cast<int>(layers.size());
  for (int i = 0; i < total; ++i) {
    if (environment.progress) environment.progress("refitting layers", i, total);
    const Layer& layer = layers[i];
    // A layer whose input turned out to be constant never runs.
    const std::vector<Moments> moments =
        is.producer(sites[i].output) < 0 || is.network.graph[is.network.tensors.at(sites[i].input)].constant
            ? std::vector<Moments>(layer.groups, {0, 0})
            : collect(was, is, pruned.graph, layer, sites[i], kept);
    std::vector<Affine> groups = read_layer(pruned.graph, layer);
    parallel_for(layer.groups, [&](int64_t group) { fit(groups[group], moments[group], pattern); });
    write_layer(pruned.graph, layer, groups, setter);
    is.network = import_network(pruned, tensors, samples.import, Optimize::kNo);
    TENON_ASSERT(ResumableRun::last_uses(is.network.graph) == is.last_uses);
  }
  if (environment.progress) environment.progress("refitting layers", total, total);
  return taken.size();
}

}  // namespace tenon::pruning
