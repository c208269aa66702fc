#include "onnx/sparse_network.h"

#include <algorithm>

#include "onnx/inputs.h"
#include "onnx/links.h"
#include "onnx/sparse_nodes.h"

namespace tenon {
namespace {

/// For a model that is given neither inputs nor a shape.
constexpr DimRange kDefaultVoxels = {0, 80000, 200000};
constexpr const char* kVoxels = "voxels";

bool is_convolution(const onnx::Node& node) { return node.type == "SparseConvolution"; }

const onnx::Declaration& features_of(const onnx::Body& graph, const std::string& model_name) {
  const auto found = graph.inputs.begin();
  if (graph.inputs.size() != 1 || !found->shape || found->shape->size() != 2 || !found->shape->back().size)
    fail(ErrorCode::kInvalidFile,
         "the sparse network {} needs one input, its features, of the shape [voxels, channels]", quote(model_name));
  return *found;
}

/// The file's row count is that of the trace which made it, and its coordinates travel beside it.
std::vector<onnx::SettledInput> settle(const onnx::Declaration& declared, ImportOptions options,
                                       std::vector<std::string>& notices) {
  onnx::Declaration features = declared;
  features.shape->front() = {.name = kVoxels};
  const onnx::Declaration coordinates = {.name = std::string(kCoordinatesInput),
                                         .element_type = static_cast<int>(DType::kI32),
                                         .shape = {{{.name = kVoxels}, {.size = 4}}}};
  if (options.shapes.empty() && options.known_inputs.empty()) {
    const int64_t channels = *features.shape->back().size;
    options.shapes[features.name] = {kDefaultVoxels, {channels, channels, channels}};
    notices.push_back(format("taking up to {} voxels, and tuning for {}. For other counts, give --shape {}=0..N..Mx4",
                             kDefaultVoxels.max, kDefaultVoxels.typical, kCoordinatesInput));
  }
  return onnx::settle_inputs({features, coordinates}, options, notices);
}

}  // namespace

bool is_sparse_network(const onnx::Model& model) { return std::ranges::any_of(model.graph.nodes, is_convolution); }

SparseNetwork::SparseNetwork(const SourceModel& source) : SparseNetwork(onnx::load_model(source)) {}

SparseNetwork::SparseNetwork(onnx::Model model) : model_(std::move(model)) {
  const std::vector<const onnx::Node*> nodes = onnx::needed_nodes(model_.graph);
  const auto first = std::ranges::find_if(nodes, [](const onnx::Node* node) { return is_convolution(*node); });
  if (first == nodes.end())
    fail(ErrorCode::kInvalidFile, "{} is not a sparse network: no output comes from a SparseConvolution",
         quote(model_.name));
  channels_ = *features_of(model_.graph, model_.name).shape->back().size;
  const auto* sizes = (*first)->find<std::vector<int64_t>>("input_spatial_shape");
  if (sizes == nullptr || sizes->size() != 3)
    fail(ErrorCode::kInvalidFile, "node {} of {} needs the grid's three sizes as its input_spatial_shape",
         quote((*first)->label()), quote(model_.name));
  std::ranges::copy(*sizes, grid_.sizes.begin());
  for (const onnx::Node* node : nodes) {
    if (node->type != "ScatterDense") continue;
    if (const auto* order = node->find<std::string>("format")) is_zyx_ = *order == "zyx";
    const auto* shape = node->find<std::vector<int64_t>>("output_shape");
    if (shape != nullptr && !shape->empty()) grid_.batch = shape->front();
  }
  check_grid(grid_);
}

bool SparseNetwork::has_scales() const {
  return std::ranges::any_of(model_.graph.nodes, [](const onnx::Node& node) {
    const auto* precision = node.find<std::string>("precision");
    return precision != nullptr && *precision == "int8" && node.attributes.contains("weight_dynamic_ranges");
  });
}

std::vector<ValueId> SparseNetwork::lower(SparseBuilder& builder, SparseTensor input) const {
  std::vector<ValueId> outputs;
  for (const auto& [value, level] :
       onnx::lower_sparse_nodes(model_, builder, features_of(model_.graph, model_.name).name, input)) {
    if (level)
      fail(ErrorCode::kUnsupported, "{} must end in a ScatterDense, but gives a sparse tensor", quote(model_.name));
    outputs.push_back(value);
  }
  return outputs;
}

ImportedModel SparseNetwork::import(const ImportOptions& options) const {
  ImportedModel imported = {.metadata = model_.metadata};
  Graph& graph = imported.graph;
  SparseBuilder builder(graph);
  const onnx::Declaration& features = features_of(model_.graph, model_.name);
  onnx::declare_inputs(builder, settle(features, options, imported.notices));
  const ValueId coordinates = graph.inputs[1].value;
  builder.set_origins({std::string(kCoordinatesInput)});
  const SparseTensor input = builder.from_coordinates(graph.inputs[0].value, coordinates, grid_);
  const std::vector<onnx::MaybeSparse> outputs = onnx::lower_sparse_nodes(model_, builder, features.name, input);

  const auto give = [&](std::string_view name, ValueId value) {
    if (std::ranges::count(graph.outputs, name, &NamedValue::name) > 0)
      fail(ErrorCode::kInvalidFile, "{} would have two outputs named {}. Rename one", quote(model_.name), quote(name));
    builder.output(std::string(name), value);
  };
  for (size_t i = 0; i < outputs.size(); ++i) {
    const std::string& name = model_.graph.outputs[i].name;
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
