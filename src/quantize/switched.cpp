#include "quantize/switched.h"

#include <algorithm>

#include "passes/passes.h"
#include "quantize/observe.h"

namespace tenon::quantization {
namespace {

// A site's setting has these elements. A layer's has its switch and then a correction for each channel. Each has an
// input of its own, so that the kernels of like layers are the same text and are compiled once.
enum SiteSetting : uint8_t { kIsStored, kScale, kLowest, kHighest, kSiteSettings };

// A model's own input would hardly have a line break in its name.
std::string site_input(size_t site) { return format("\nsite {}", site); }
std::string layer_input(size_t layer) { return format("\nlayer {}", layer); }

std::vector<ValueId> outputs_of(const Graph& graph, const std::map<int, int>& products) {
  std::vector<ValueId> outputs;
  outputs.reserve(products.size());
  for (const auto& [layer, node] : products) outputs.push_back(graph.nodes[node].output());
  return outputs;
}

class Switcher {
 public:
  Switcher(const Network& network, const Placement& placement, const WeightRule& rule, const TiedScales& tied)
      : network_(network),
        placement_(placement),
        rule_(rule),
        tied_(tied),
        result_{network.graph},
        builder_(result_.graph) {
    for (int site = 0; site < std::ssize(placement.sites); ++site)
      sites_at_[network.tensors.at(placement.sites[site].tensor)].push_back(site);
    for (const Layer& layer : placement.layers) {
      const auto site = std::ranges::find(placement.sites, layer.input_tensor, &Site::tensor);
      if (site != placement.sites.end() && site->is_root) unrounded_[layer.name] = network.tensors.at(site->tensor);
    }
  }

  SwitchedNetwork build() && {
    const std::map<int, int> products = find_products(network_, placement_);
    std::map<int, int> layer_at;
    for (const auto& [layer, node] : products) layer_at[node] = layer;
    graph().nodes.clear();
    graph().outputs.clear();
    result_.first_setting = graph().inputs.size();
    for (const NamedValue& input : network_.graph.inputs) add_sites(input.value);
    for (int index = 0; index < std::ssize(network_.graph.nodes); ++index) {
      const Node& node = network_.graph.nodes[index];
      builder_.set_origins(node.origins);
      if (const auto layer = layer_at.find(index); layer != layer_at.end()) {
        add_layer(layer->second, node);
      } else {
        graph().nodes.push_back(in_float(node));
      }
      for (const ValueId id : node.outputs) add_sites(id);
    }
    result_.measured = measured_values(network_, outputs_of(network_.graph, products));
    for (const ValueId id : result_.measured) builder_.output(format("measured {}", id), id);
    for (const auto& [layer, id] : result_.shifts) builder_.output(format("shift {}", layer), id);
    for (const Node& node : graph().nodes)
      result_.is_switch.push_back(!node.outputs.empty() && switch_outputs_.contains(node.output()));
    return std::move(result_);
  }

 private:
  Graph& graph() { return result_.graph; }
  ValueId stored(ValueId id) const { return stored_.contains(id) ? stored_.at(id) : id; }
  ValueId element(ValueId setting, int index) { return builder_.slice(setting, 0, index, 1); }

  ValueId add_switch(ValueId setting, ValueId if_on, ValueId if_off) {
    const Value value = graph()[if_off];
    const Expr is_on = Expr::constant(DType::kF32, 0) < Expr::input(0, DType::kF32);
    const ValueId flag = builder_.reshape(element(setting, 0), Shape(value.rank(), 1));
    return builder_.add(Map{select(is_on, Expr::input(1, value.dtype), Expr::input(2, value.dtype))},
                        {flag, if_on, if_off}, value.dtype, value.shape);
  }

  ValueId add_rounding(ValueId x, int site) {
    const ValueId setting = site_settings_.at(site);
    return builder_.elementwise(
        {x, element(setting, kScale), element(setting, kLowest), element(setting, kHighest)},
        [&](std::span<const Expr> e) {
          const Expr steps = min(max(e[0] / e[1], e[2]), e[3]);
          return (is_integer(rule_.dtype) ? apply(ScalarOp::kRound, steps) : cast(steps, rule_.dtype)) * e[1];
        });
  }

  void add_sites(ValueId id) {
    if (!sites_at_.contains(id)) return;
    for (const int site : sites_at_.at(id)) {
      site_settings_[site] = builder_.input(site_input(site), DType::kF32, {int64_t{kSiteSettings}});
      rounded_[site] = add_rounding(stored(id), site);
      const ValueId switched = add_switch(site_settings_[site], rounded_[site], stored(id));
      switch_outputs_.insert(stored_[id] = switched);
    }
  }

  /// The node as it is when it is no 8-bit layer.
  Node in_float(Node node) const {
    const auto reads_unrounded = [&](const std::string& origin) {
      return unrounded_.contains(origin) && unrounded_.at(origin) == node.inputs[0];
    };
    const bool keeps_input =
        (node.as<Conv>() || node.as<MatMul>()) && std::ranges::any_of(node.origins, reads_unrounded);
    for (ValueId& id : std::span(node.inputs).subspan(keeps_input ? 1 : 0)) id = stored(id);
    return node;
  }

  void add_layer(int index, const Node& node) {
    const Layer& layer = placement_.layers[index];
    const Value output = graph()[node.output()];
    const int axis = node.as<Conv>() ? 1 : output.rank() - 1;
    const Tensor weights = *graph()[node.inputs[1]].constant;
    const int weight_axis = node.as<Conv>() ? 0 : weights.rank() - 1;

    std::vector<ValueId> operands = node.inputs;
    // A pass may have folded padding into the product, which then reads an earlier tensor.
    const bool reads_site = operands[0] == network_.tensors.at(placement_.sites[layer.input].tensor);
    operands[0] = reads_site ? rounded_.at(layer.input) : add_rounding(stored(operands[0]), layer.input);
    operands[1] = builder_.constant(quantize_weights(weights, rule_.dtype,
                                                     rule_.per_channel ? std::optional(weight_axis) : std::nullopt,
                                                     tied_.contains(index) ? tied_.at(index) : std::vector<double>())
                                        .dequantized());
    const ValueId rounded = builder_.add(node.op, operands, output.dtype, output.shape);
    const ValueId exact = builder_.add(node.op, in_float(node).inputs, output.dtype, output.shape);
    const ValueId difference = builder_.elementwise({exact, rounded}, [](auto e) { return e[0] - e[1]; });
    result_.shifts[index] = reduce_to_axis(builder_, difference, Reduction::kMean, axis);

    const ValueId setting = builder_.input(layer_input(index), DType::kF32, {output.shape[axis] + 1});
    Shape per_channel(output.rank(), 1);
    per_channel[axis] = output.shape[axis];
    const ValueId correction = builder_.reshape(builder_.slice(setting, 0, 1, output.shape[axis]), per_channel);
    add_switch(setting, builder_.elementwise({rounded, correction}, [](auto e) { return e[0] + e[1]; }), exact);
    graph().nodes.back().outputs = node.outputs;
    switch_outputs_.insert(node.output());
  }

  const Network& network_;
  const Placement& placement_;
  const WeightRule& rule_;
  const TiedScales& tied_;
  SwitchedNetwork result_;
  Builder builder_;
  std::map<std::string, ValueId> unrounded_;      ///< By name, the layers that read a root, and that value.
  std::map<ValueId, std::vector<int>> sites_at_;  ///< More than one where the model has two names for a value.
  std::map<ValueId, ValueId> stored_;             ///< What a site's readers see.
  std::map<int, ValueId> site_settings_;
  std::map<int, ValueId> rounded_;
  std::set<ValueId> switch_outputs_;
};

}  // namespace

std::vector<std::string> tensors_to_keep(const edit::Model& model, const Placement& placement) {
  std::vector<std::string> names;
  names.reserve(placement.sites.size() + placement.layers.size());
  for (const Site& site : placement.sites) names.push_back(site.tensor);
  for (const Layer& layer : placement.layers)
    if (!layer.is_float()) names.push_back(model.graph.nodes[layer.node].output());
  return names;
}

std::map<int, int> find_products(const Network& network, const Placement& placement) {
  const Graph& graph = network.graph;
  std::map<std::string, int> nodes;
  for (int index = 0; index < std::ssize(graph.nodes); ++index) {
    const Node& node = graph.nodes[index];
    if (!(node.as<Conv>() || node.as<MatMul>()) || !graph[node.inputs[1]].constant) continue;
    for (const std::string& origin : node.origins) nodes.emplace(origin, index);
  }
  std::map<int, int> products;
  for (int index = 0; index < std::ssize(placement.layers); ++index) {
    const Layer& layer = placement.layers[index];
    if (!layer.is_float() && nodes.contains(layer.name)) products[index] = nodes.at(layer.name);
  }
  const std::vector<bool> matters = values_behind(graph, measured_values(network, outputs_of(graph, products)));
  std::erase_if(products, [&](const auto& entry) { return !matters[graph.nodes[entry.second].output()]; });
  return products;
}

SwitchedNetwork switch_network(const Network& network, const Placement& placement, const WeightRule& rule,
                               const TiedScales& tied) {
  return Switcher(network, placement, rule, tied).build();
}

TensorMap settings_for(const SwitchedNetwork& network, const Placement& placement, const Choice& choice) {
  TensorMap settings;
  for (const auto& [name, id] : std::span(network.graph.inputs).subspan(network.first_setting))
    settings.emplace(name, Tensor(DType::kF32, typical(network.graph[id].shape)));
  const std::vector<bool> stored = stored_sites(placement, choice.quantized);
  for (size_t site = 0; site < placement.sites.size(); ++site) {
    const auto found = settings.find(site_input(site));
    if (found == settings.end()) continue;
    const std::span<float> setting = found->second.elements<float>();
    setting[kIsStored] = stored[site] ? 1 : 0;
    setting[kScale] = choice.grids[site].scale;
    setting[kLowest] = static_cast<float>(choice.grids[site].lowest());
    setting[kHighest] = static_cast<float>(choice.grids[site].highest());
  }
  for (const auto& [layer, shift] : network.shifts) {
    const std::span<float> setting = settings.at(layer_input(layer)).elements<float>();
    setting[0] = choice.quantized[layer] ? 1 : 0;
    std::ranges::copy(choice.corrections[layer], setting.begin() + 1);
  }
  return settings;
}

}  // namespace tenon::quantization
