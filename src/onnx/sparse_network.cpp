#include "onnx/sparse_network.h"

#include <algorithm>

#include "onnx/inputs.h"
#include "onnx/node_order.h"
#include "onnx/sparse_nodes.h"

namespace tenon {
namespace {

using onnx::NodeDef;

/// For a model that is given neither inputs nor a shape.
constexpr DimRange kDefaultVoxels = {0, 80000, 200000};
constexpr const char* kVoxels = "voxels";

bool is_convolution(const NodeDef& node) { return node.type == "SparseConvolution"; }

template <class T>
const T* attribute_of(const NodeDef& node, std::string_view name) {
  const auto found = node.attributes.find(name);
  return found == node.attributes.end() ? nullptr : std::get_if<T>(&found->second);
}

const onnx::InputDef& features_of(const onnx::GraphDef& graph, const std::string& model_name) {
  const auto is_input = [&](const onnx::InputDef& input) { return !graph.initializers.contains(input.name); };
  const auto found = std::ranges::find_if(graph.inputs, is_input);
  if (std::ranges::count_if(graph.inputs, is_input) != 1 || !found->shape || found->shape->size() != 2 ||
      !found->shape->back().size)
    fail(ErrorCode::kInvalidFile,
         "the sparse network {} needs one input, its features, of the shape [voxels, channels]", quote(model_name));
  return *found;
}

/// The file's row count is that of the trace which made it, and its coordinates travel beside it.
std::vector<onnx::SettledInput> settle(const onnx::InputDef& declared, ImportOptions options,
                                       std::vector<std::string>& notices) {
  onnx::InputDef features = declared;
  features.shape->front() = {.name = kVoxels};
  const onnx::InputDef coordinates = {.name = std::string(kCoordinatesInput),
                                      .element_type = static_cast<int>(DType::kI32),
                                      .shape = {{{.name = kVoxels}, {.size = 4}}}};
  if (options.shapes.empty() && options.known_inputs.empty()) {
    const int64_t channels = *features.shape->back().size;
    options.shapes[features.name] = {kDefaultVoxels, {channels, channels, channels}};
    notices.push_back(format("taking up to {} voxels, and tuning for {}. For other counts, give --shape {}=0..N..Mx4",
                             kDefaultVoxels.max, kDefaultVoxels.typical, kCoordinatesInput));
  }
  return onnx::settle_inputs({.inputs = {features, coordinates}}, options, notices);
}

}  // namespace

bool is_sparse_network(const onnx::ModelDef& model) { return std::ranges::any_of(model.graph.nodes, is_convolution); }

SparseNetwork::SparseNetwork(const SourceModel& source)
    : SparseNetwork(source, onnx::parse_model(source.onnx, source.name)) {}

SparseNetwork::SparseNetwork(SourceModel source, onnx::ModelDef model)
    : source_(std::move(source)), model_(std::move(model)) {
  const std::vector<const NodeDef*> nodes = onnx::needed_nodes(model_.graph);
  const auto first = std::ranges::find_if(nodes, [](const NodeDef* node) { return is_convolution(*node); });
  if (first == nodes.end())
    fail(ErrorCode::kInvalidFile, "{} is not a sparse network: no output comes from a SparseConvolution",
         quote(source_.name));
  channels_ = *features_of(model_.graph, source_.name).shape->back().size;
  const auto* sizes = attribute_of<std::vector<int64_t>>(**first, "input_spatial_shape");
  if (sizes == nullptr || sizes->size() != 3)
    fail(ErrorCode::kInvalidFile, "node {} of {} needs the grid's three sizes as its input_spatial_shape",
         quote((*first)->name), quote(source_.name));
  std::ranges::copy(*sizes, grid_.sizes.begin());
  for (const NodeDef* node : nodes) {
    if (node->type != "ScatterDense") continue;
    if (const auto* order = attribute_of<std::string>(*node, "format")) is_zyx_ = *order == "zyx";
    const auto* shape = attribute_of<std::vector<int64_t>>(*node, "output_shape");
    if (shape != nullptr && !shape->empty()) grid_.batch = shape->front();
  }
  check_grid(grid_);
}

bool SparseNetwork::has_scales() const {
  return std::ranges::any_of(model_.graph.nodes, [](const NodeDef& node) {
    const auto* precision = attribute_of<std::string>(node, "precision");
    return precision != nullptr && *precision == "int8" && node.attributes.contains("weight_dynamic_ranges");
  });
}

std::vector<ValueId> SparseNetwork::lower(SparseBuilder& builder, SparseTensor input) const {
  std::vector<ValueId> outputs;
  for (const auto& [value, level] :
       onnx::lower_sparse_nodes(model_, source_, builder, features_of(model_.graph, source_.name).name, input)) {
    if (level)
      fail(ErrorCode::kUnsupported, "{} must end in a ScatterDense, but gives a sparse tensor", quote(source_.name));
    outputs.push_back(value);
  }
  return outputs;
}

ImportedModel SparseNetwork::import(const ImportOptions& options) const {
  ImportedModel imported = {.metadata = model_.metadata};
  Graph& graph = imported.graph;
  SparseBuilder builder(graph);
  const onnx::InputDef& features = features_of(model_.graph, source_.name);
  onnx::declare_inputs(builder, settle(features, options, imported.notices));
  const ValueId coordinates = graph.inputs[1].value;
  builder.set_origins({std::string(kCoordinatesInput)});
  const SparseTensor input = builder.from_coordinates(graph.inputs[0].value, coordinates, grid_);
  const std::vector<onnx::MaybeSparse> outputs =
      onnx::lower_sparse_nodes(model_, source_, builder, features.name, input);

  const auto give = [&](std::string_view name, ValueId value) {
    if (std::ranges::count(graph.outputs, name, &NamedValue::name) > 0)
      fail(ErrorCode::kInvalidFile, "{} would have two outputs named {}. Rename one", quote(source_.name), quote(name));
    builder.output(std::string(name), value);
  };
  for (size_t i = 0; i < outputs.size(); ++i) {
    const std::string& name = model_.graph.outputs[i];
    const auto& [value, level] = outputs[i];
    if (!level) {
      give(name, value);
    } else if (*level == input.level) {
      give(name, builder.features_at({*level, value}, builder.cells_of(coordinates, grid_)));
    } else {
      give(name, builder.features_at({*level, value}, builder.sites(*level).cells));
      give(format("{}_{}", name, kCoordinatesInput), builder.coordinates_of(*level));
    }
  }
  give(kActiveSitesOutput, builder.active_sites());
  give(kSparseStatusOutput, builder.status());
  verify(graph);
  return imported;
}

}  // namespace tenon
