#include "quantize/ties.h"

#include <algorithm>

namespace tenon::quantization {
namespace {

bool has_only(const edit::Node& node, const std::string& attribute, int64_t value) {
  return std::ranges::all_of(node.get(attribute, std::vector<int64_t>()), [&](int64_t each) { return each == value; });
}

/// Scales of 16 bits could not be made to agree.
bool can_be_tied(const edit::Node& node, const Tensor& weights) {
  const std::vector<int64_t>& shape = weights.shape();
  return weights.dtype() == DType::kF32 && node.integer("group", 1) == 1 && weights.count() == shape[0] * shape[1] &&
         has_only(node, "pads", 0) && shape[1] % 16 == 0 && (has_only(node, "strides", 1) || 2 * shape[1] <= shape[0]);
}

}  // namespace

bool allows_ties(const QuantizeOptions& options) {
  return options.precision == Precision::kInt8 && options.per_channel;
}

std::optional<Tie> tie_of(const edit::Body& graph, const Placement& placement, std::array<int, 2> layers) {
  Tie tie = {layers};
  for (size_t i = 0; i < layers.size(); ++i) {
    const Layer& layer = placement.layers[layers[i]];
    const edit::Node& node = graph.nodes[layer.node];
    if (layer.is_float() || !can_be_tied(node, *graph.constant(node.input(1)))) return std::nullopt;
    const Tensor& weights = *graph.constant(node.input(1));
    const int64_t depth = weights.shape()[1];
    for (int64_t first = 0; first < weights.count(); first += depth) {
      const auto [least, greatest] = std::ranges::minmax(weights.elements<float>().subspan(first, depth));
      tie.own_scales[i].push_back(std::max(-least, greatest) / Grid{DType::kI8}.highest());
    }
  }
  const bool differ = placement.layers[layers[0]].input != placement.layers[layers[1]].input;
  return differ && tie.own_scales[0].size() == tie.own_scales[1].size() ? std::optional(tie) : std::nullopt;
}

TiedScales tied_scales(const Placement& placement, const std::vector<Grid>& grids) {
  // A channel that is all but zero would get a larger scale in one layer alone, for its bias to fit 32 bits.
  constexpr double kLeastShare = 0x1p-12;
  TiedScales scales;
  for (const Tie& tie : placement.ties) {
    const auto step = [&](int i) -> double { return grids[placement.layers[tie.layers[i]].input].scale; };
    std::vector<double> units(tie.own_scales[0].size());
    for (size_t channel = 0; channel < units.size(); ++channel)
      units[channel] = std::max(step(0) * tie.own_scales[0][channel], step(1) * tie.own_scales[1][channel]);
    const double least = kLeastShare * std::ranges::max(units);
    for (const int i : {0, 1})
      for (const double unit : units) scales[tie.layers[i]].push_back(std::max(unit, least) / step(i));
  }
  return scales;
}

}  // namespace tenon::quantization
