#include "quantize/prepare.h"

#include <algorithm>
#include <cmath>

#include "edit/files.h"
#include "edit/links.h"
#include "edit/rewrites.h"
#include "passes/precisions.h"
#include "quantize/network.h"

namespace tenon::quantization {
namespace {

/// The first with a scale for each channel, with 16-bit scales, and with a QuantizeLinear that can name its type.
constexpr int64_t kPerChannelOpset = 13, kNarrowScaleOpset = 19, kFloat8Opset = 21;

bool has_node(const edit::Body& body, std::span<const std::string_view> types) {
  return std::ranges::any_of(body.nodes, [&](const edit::Node& node) {
    return std::ranges::count(types, node.type) > 0 ||
           std::ranges::any_of(edit::subgraphs_of(node),
                               [&](const edit::Body* inner) { return has_node(*inner, types); });
  });
}

bool has_node(const edit::Model& model, std::span<const std::string_view> types) {
  return has_node(model.graph, types) ||
         std::ranges::any_of(model.functions, [&](const edit::Function& each) { return has_node(each.body, types); });
}

/// A layer is found again among the primitives by its name, so no other node may go by that.
void name_layers(edit::Body& graph) {
  std::map<std::string, int> uses;
  for (const edit::Node& node : graph.nodes) ++uses[node.label()];
  edit::Names names(graph);
  for (edit::Node& node : graph.nodes) {
    if (is_product(node) || node.is("ConvTranspose"))
      node.name = uses[node.label()] == 1 ? node.label() : names.fresh(node.label());
  }
}

/// Exporters leave weights behind a Transpose or a Cast, and biases behind a Reshape.
void fold_computed_weights(edit::Model& model, const ImportOptions& import) {
  edit::Body& graph = model.graph;
  std::set<std::string> varying;
  for (const edit::Declaration& input : graph.inputs) varying.insert(input.name);
  std::vector<std::string> computed;
  for (const edit::Node& node : graph.nodes) {
    if (std::ranges::any_of(edit::names_read(node), [&](const std::string& name) { return varying.contains(name); }))
      varying.insert(node.outputs.begin(), node.outputs.end());
    for (const std::string& name : {node.input(1), node.input(2)})
      if (is_product(node) && !name.empty() && !varying.contains(name) && !graph.constant(name))
        computed.push_back(name);
  }
  if (computed.empty()) return;
  const Network network = import_network(model, computed, import);
  edit::Names names(graph);
  edit::Renaming renaming;
  for (const auto& [name, id] : network.tensors)
    if (const auto& constant = network.graph[id].constant)
      renaming[name] = edit::add_constant(graph, names, name, {*constant});
  for (edit::Node& node : graph.nodes)
    if (is_product(node)) edit::redirect_reads(node, renaming);
}

void check_is_finite(const edit::Node& node, const Tensor& weights) {
  const Tensor wide = convert(weights, DType::kF32);
  if (std::ranges::all_of(wide.elements<float>(), [](float value) { return std::isfinite(value); })) return;
  fail(ErrorCode::kInvalidArgument, "the weights of {} hold NaN or an infinity. Export the model again.",
       quote(node.name));
}

}  // namespace

bool has_quantization_nodes(const edit::Model& model) {
  return has_node(model, std::to_array<std::string_view>({"QuantizeLinear", "DequantizeLinear"}));
}

Prepared prepare(const SourceModel& source, const ImportOptions& import, Precision precision,
                 const std::vector<LayerPrecision>& layer_precisions) {
  Prepared prepared{edit::load_model(source)};
  edit::Model& model = prepared.model;
  constexpr auto kIntegerProducts =
      std::to_array<std::string_view>({"ConvInteger", "MatMulInteger", "QLinearConv", "QLinearMatMul"});
  if (has_quantization_nodes(model) || has_node(model, kIntegerProducts))
    fail(ErrorCode::kInvalidArgument, "{} is quantised already. Start from the float model.", quote(source.name));

  name_layers(model.graph);
  const Precisions precisions(import_network(model, {}, import, Optimize::kNo).graph, precision, layer_precisions);
  for (const edit::Node& node : model.graph.nodes)
    if (is_product(node) && !is_8_bit(precisions.of({node.name})))
      prepared.kept[node.name] = "it was asked to stay in float";

  edit::absorb_constant_nodes(model.graph);
  edit::remove_dead_code(model.graph);
  fold_computed_weights(model, import);
  int64_t opset = precision == Precision::kFp8 ? kFloat8Opset : kPerChannelOpset;
  for (const edit::Node& node : model.graph.nodes) {
    const Tensor* weights = is_product(node) ? model.graph.constant(node.input(1)) : nullptr;
    if (!weights) continue;
    check_is_finite(node, *weights);
    if (size_of(weights->dtype()) == 2) opset = std::max(opset, kNarrowScaleOpset);
  }
  edit::raise_opset(model, opset);
  edit::fold_batch_norms(model.graph);
  edit::remove_dead_code(model.graph);
  return prepared;
}

}  // namespace tenon::quantization
