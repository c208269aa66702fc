// Quantising by calibration on samples.
#include "quantize/quantize.h"

#include <algorithm>

#include "edit/files.h"
#include "edit/links.h"
#include "quantize/analysis.h"
#include "quantize/centring.h"
#include "quantize/prepare.h"
#include "quantize/result.h"
#include "quantize/smoothing.h"
#include "quantize/ties.h"

namespace tenon {
namespace {

using namespace quantization;

/// Smoothing allows for what the samples do not show, and more than these would hardly narrow that.
constexpr size_t kMostSmoothingSamples = 128;

/// Leaves in float the layers whose harm could not be measured, and imports the model for what is left.
Network import_measurable(Prepared& prepared, Placement& placement, const ImportOptions& import,
                          const QuantizeOptions& options) {
  while (true) {
    require_a_layer(placement, prepared.model.name);
    Network network = import_network(prepared.model, tensors_to_keep(prepared.model, placement), import);
    const std::map<int, int> products = find_products(network, placement);
    const size_t kept_before = prepared.kept.size();
    for (int index = 0; index < std::ssize(placement.layers); ++index) {
      if (!placement.layers[index].is_float() && !products.contains(index))
        prepared.kept[placement.layers[index].name] = "its error cannot be measured, as after a top-k, NMS or loop";
    }
    if (prepared.kept.size() == kept_before) return network;
    placement = place(prepared.model, prepared.kept, allows_ties(options));
  }
}

Histograms measure_sites(const Network& network, const Placement& placement, std::span<const Sample> samples,
                         const BuildEnvironment& environment) {
  TensorIds roots;
  for (const Site& site : placement.sites)
    if (site.is_root) roots.emplace(site.tensor, network.tensors.at(site.tensor));
  Histograms histograms = gather_histograms(network.graph, roots, samples, environment);
  for (const Group& group : placement.groups) {
    if (histogram_of(group.sites, placement, histograms).largest_magnitude() > 0) continue;
    fail(ErrorCode::kInvalidArgument,
         "the tensor {} is always zero on the samples, so it has no range. Check the samples and their preprocessing. "
         "If it is meant to be zero, give --keep-float (or to `tenon build`, --layer-precision) for {}.",
         quote(placement.sites[group.sites.front()].tensor),
         join(group.layers, " and ", [&](int layer) { return quote(placement.layers[layer].name); }));
  }
  return histograms;
}

}  // namespace

int QuantizedModel::quantized_layers() const {
  return static_cast<int>(std::ranges::count(layers, "", &QuantizedLayer::float_reason));
}

bool is_quantized(const SourceModel& source) { return has_quantization_nodes(edit::load_model(source)); }

QuantizedModel quantize_model(const SourceModel& source, const Samples& samples, const QuantizeOptions& options,
                              const BuildEnvironment& environment) {
  Prepared prepared = prepare(source, samples.import, options.precision, options.layer_precisions);
  Placement placement = place(prepared.model, prepared.kept, allows_ties(options));
  require_a_layer(placement, source.name);
  SampleSplit split = hold_out(samples.items);
  const size_t held_out = split.held_out.size();
  if (held_out == 0) {
    split.held_out = split.fitted;
    if (environment.notice)
      environment.notice("there is only one sample, so none is held out and the error will look smaller than it is");
  }

  int smoothed = 0;
  Reaches reaches;
  if (options.smoothing) {
    const std::vector<Sample> some = spread_of(split.fitted, kMostSmoothingSamples);
    if (options.precision == Precision::kInt8) {
      reaches = smooth(prepared.model, placement, weight_rule(options), some, samples.import, environment);
      smoothed = static_cast<int>(reaches.size());
    } else {
      smoothed = centre(prepared.model, placement, some, samples.import, environment);
    }
    placement = place(prepared.model, prepared.kept, allows_ties(options));
  }
  const Network network = import_measurable(prepared, placement, samples.import, options);
  Histograms histograms = measure_sites(network, placement, split.fitted, environment);
  for (auto& [tensor, histogram] : histograms)
    if (reaches.contains(tensor)) histogram.expect_reach(reaches.at(tensor));
  const Analysis analysis =
      analyze(network, placement, histograms, split, samples.are_classified, options, environment);
  if (std::ranges::count(analysis.choice.quantized, true) == 0) {
    fail(ErrorCode::kInvalidArgument,
         "no layer can be quantised within an error of {:g}: the most harmless one gives {:.2g}. Raise --max-error, or "
         "build the model with --precision fp16.",
         analysis.max_error, analysis.error);
  }

  QuantizedModel result = finish(prepared.model, placement, analysis.choice, options, "samples",
                                 format("the outputs' error would pass {:g}", analysis.max_error));
  for (size_t index = 0; index < placement.layers.size(); ++index) {
    result.layers[index].error = analysis.errors[index];
    if (result.layers[index].grid) result.layers[index].method = analysis.methods[placement.layers[index].input];
  }
  result.error = analysis.error;
  result.max_error = analysis.max_error;
  result.calibration_samples = split.fitted.size();
  result.analysis_samples = analysis.samples;
  result.held_out_samples = held_out;
  result.smoothed_tensors = smoothed;
  return result;
}

CalibrationCache calibrate_cache(const SourceModel& source, const Samples& samples, const QuantizeOptions& options,
                                 const BuildEnvironment& environment) {
  const edit::Model model = edit::load_model(source);
  // A value that has several names carries only the first, and a layer's input is looked up by its own.
  std::vector<std::string> layer_inputs;
  for (const edit::Node& node : model.graph.nodes)
    if (is_product(node)) layer_inputs.push_back(node.input(0));
  const Network network = import_network(model, layer_inputs, samples.import, Optimize::kNo);
  const Graph& graph = network.graph;
  TensorIds tensors = network.tensors;
  for (const auto* ports : {&graph.inputs, &graph.outputs})
    for (const auto& [name, id] : *ports) tensors.emplace(name, id);
  const edit::Links links(model.graph);
  for (const Node& node : graph.nodes)
    for (const ValueId id : node.outputs)
      if (links.producer(graph[id].name)) tensors.emplace(graph[id].name, id);
  std::erase_if(tensors, [&](const auto& entry) {
    const Value& value = graph[entry.second];
    return !is_float(value.dtype) || value.constant || product(value.shape).max() == 0;
  });

  CalibrationCache cache;
  if (options.method == RangeMethod::kMinMax) cache.algorithm = "MinMaxCalibration";
  const std::vector<Sample> fitted = hold_out(samples.items).fitted;
  for (const auto& [name, histogram] : gather_histograms(graph, tensors, fitted, environment, NotFinite::kLeaveOut)) {
    // A tensor of zeros, or a mask of the lowest float, has no range worth the name.
    if (histogram.largest_magnitude() == 0 || histogram.largest_magnitude() > 0x1p100) continue;
    cache.scales[name] = std::max(choose_grid(histogram, {options.method, options.percentile}).scale, 0x1p-90F);
  }
  return cache;
}

}  // namespace tenon
