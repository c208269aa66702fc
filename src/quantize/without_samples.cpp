// Quantising with ranges from a cache, or made up.
#include <algorithm>
#include <array>

#include "compiler/quantization_record.h"
#include "edit/files.h"
#include "edit/links.h"
#include "quantize/prepare.h"
#include "quantize/result.h"
#include "quantize/ties.h"

namespace tenon {
namespace {

using namespace quantization;

/// Networks of one family share many names, so a cache has to match closely to count as the model's.
constexpr double kLeastMatch = 0.75;

Choice all_quantized(const Placement& placement) {
  Choice choice{
      {}, std::vector<Grid>(placement.sites.size()), std::vector<std::vector<float>>(placement.layers.size())};
  for (const Layer& layer : placement.layers) choice.quantized.push_back(!layer.is_float());
  return choice;
}

[[noreturn]] void refuse_cache(const CalibrationCache& cache, const SourceModel& source, const std::string& cause) {
  fail(ErrorCode::kInvalidArgument,
       "the calibration cache {} is for another model than {}: {}. A cache fits only the export that it was made from. "
       "Calibrate this one with --calibration FOLDER.",
       quote(cache.name), quote(source.name), cause);
}

void check_names(const CalibrationCache& cache, const SourceModel& source, const BuildEnvironment& environment) {
  const edit::Names names(edit::load_model(source).graph);
  std::vector<std::string> unknown;
  double named = 0;
  for (const auto& [name, scale] : cache.scales) {
    // TensorRT also lists tensors of its own making.
    if (name.starts_with("(Unnamed ") || name.starts_with("ONNXTRT_")) continue;
    named += 1;
    if (!names.is_taken(name)) unknown.push_back(name);
  }
  if (unknown.empty()) return;
  const std::string cause =
      format("the model lacks {} of its {} tensors, such as {}", unknown.size(), named, quote(unknown.front()));
  if (static_cast<double>(unknown.size()) > (1 - kLeastMatch) * named) refuse_cache(cache, source, cause);
  if (environment.notice) environment.notice(format("in the calibration cache {}, {}", quote(cache.name), cause));
}

/// The largest that the cache gives any of the group's tensors, or zero.
float scale_of(const Group& group, const Placement& placement, const CalibrationCache& cache) {
  float scale = 0;
  for (const int site : group.sites)
    if (const auto found = cache.scales.find(placement.sites[site].tensor); found != cache.scales.end())
      scale = std::max(scale, found->second);
  return scale;
}

/// How far below zero a tensor's values go, as far as the operators that make it tell.
enum class Floor : uint8_t { kZero, kLittle, kAny };

std::map<std::string, Floor> floors_of(const edit::Body& graph) {
  const edit::Links links(graph);
  std::map<std::string, Floor> floors;
  const auto lowest = [&](std::span<const std::string> names) {
    Floor floor = Floor::kZero;
    for (const std::string& name : names)
      floor = std::max(floor, floors.contains(name) ? floors.at(name) : Floor::kAny);
    return floor;
  };
  const auto is_gate_of = [&](const std::string& gate, const std::string& x) {
    const std::optional<int> producer = links.producer(gate);
    const edit::Node* const node = producer ? &graph.nodes[*producer] : nullptr;
    return node && (node->is("Sigmoid") || node->is("HardSigmoid")) && node->input(0) == x;
  };
  for (const edit::Node& node : graph.nodes) {
    const Tensor* const least = node.is("Clip") ? graph.constant(node.input(1)) : nullptr;
    const bool gates_itself =
        node.is("Mul") && (is_gate_of(node.input(0), node.input(1)) || is_gate_of(node.input(1), node.input(0)));
    Floor floor = Floor::kAny;
    if (node.is("Relu") || (least && to_doubles(*least) == std::vector{0.0})) {
      floor = Floor::kZero;
    } else if (gates_itself || node.is("HardSwish") || node.is("Mish") || node.is("LeakyRelu")) {
      floor = Floor::kLittle;
    } else if (node.is("Add") || node.is("Concat")) {
      floor = lowest(node.inputs);
    } else if (keeps_values(node) || node.is("GlobalAveragePool")) {
      floor = lowest(std::array{node.input(0)});
    }
    for (const std::string& name : node.outputs) floors[name] = floor;
  }
  return floors;
}

}  // namespace

QuantizedModel quantize_from_cache(const SourceModel& source, const CalibrationCache& cache,
                                   const ImportOptions& import, const QuantizeOptions& options,
                                   const BuildEnvironment& environment) {
  Prepared prepared = prepare(source, import, options.precision, options.layer_precisions);
  Placement placement = place(prepared.model, prepared.kept);
  require_a_layer(placement, source.name);
  check_names(cache, source, environment);

  std::map<std::string, std::string> unscaled;
  for (const Group& group : placement.groups) {
    if (scale_of(group, placement, cache) > 0) continue;
    for (const int layer : group.layers)
      unscaled[placement.layers[layer].name] =
          "the cache has no scale for " + quote(placement.sites[group.sites.front()].tensor);
  }
  if (!unscaled.empty()) {
    const auto layers = std::ssize(placement.layers) - std::ranges::count_if(placement.layers, &Layer::is_float);
    const std::string cause = format("it has no scales for {} of the {} layers, such as {}", unscaled.size(), layers,
                                     quote(unscaled.begin()->first));
    if (static_cast<double>(unscaled.size()) > (1 - kLeastMatch) * static_cast<double>(layers))
      refuse_cache(cache, source, cause);
    if (environment.notice) environment.notice(format("{} leaves layers in float: {}", quote(cache.name), cause));
  }
  // The groups stay as they are, since a scale may stand under the name of any tensor in one.
  Choice choice = all_quantized(placement);
  for (size_t index = 0; index < placement.layers.size(); ++index) {
    Layer& layer = placement.layers[index];
    if (unscaled.contains(layer.name)) layer.float_reason = unscaled.at(layer.name), choice.quantized[index] = false;
  }
  const DType dtype = options.precision == Precision::kFp8 ? DType::kF8E4M3 : DType::kI8;
  for (const Group& group : placement.groups) {
    const double limit = 127.0 * scale_of(group, placement, cache);
    for (const int site : group.sites) choice.grids[site] = grid_for(0, limit, dtype, placement.sites[site].dtype);
  }
  return finish(prepared.model, placement, choice, options, "cache");
}

QuantizedModel quantize_for_timing(const SourceModel& source, const ImportOptions& import,
                                   const QuantizeOptions& options) {
  constexpr double kLimit = 8;
  const Prepared prepared = prepare(source, import, options.precision, options.layer_precisions);
  const Placement placement = place(prepared.model, prepared.kept, allows_ties(options));
  require_a_layer(placement, source.name);
  const std::map<std::string, Floor> floors = floors_of(prepared.model.graph);
  Choice choice = all_quantized(placement);
  for (const Group& group : placement.groups) {
    // The types that calibration would start with, so that the kernels are the same.
    Floor floor = Floor::kZero;
    for (const int site : group.sites) {
      const auto found = floors.find(placement.sites[site].tensor);
      floor = std::max(floor, found != floors.end() ? found->second : Floor::kAny);
    }
    if (floor == Floor::kLittle && !is_convolved(group, placement)) floor = Floor::kAny;
    const DType dtype = options.precision == Precision::kFp8 ? DType::kF8E4M3
                        : floor == Floor::kAny               ? DType::kI8
                                                             : DType::kU8;
    const double least = floor == Floor::kLittle ? -kLimit / 16 : 0;
    for (const int site : group.sites) choice.grids[site] = grid_for(least, kLimit, dtype, placement.sites[site].dtype);
  }
  return finish(prepared.model, placement, choice, options, kPlaceholderScales);
}

}  // namespace tenon
