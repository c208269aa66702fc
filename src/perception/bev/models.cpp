#include "perception/bev/models.h"

#include <unistd.h>

#include <algorithm>

#include "compiler/quantization_record.h"
#include "ir/host_steps.h"
#include "ir/voxels.h"
#include "onnx/sparse_network.h"
#include "perception/bev/own_stages.h"
#include "pipeline/bev/settings.h"
#include "pipeline/preprocessing.h"

namespace tenon {
namespace {

using Names = std::vector<std::string>;

/// Puts the stage's name before the origins of the nodes from `first` on.
void qualify_origins(StageGraph& stage, size_t first = 0) {
  for (Node& node : std::span(stage.graph.nodes).subspan(first)) {
    for (std::string& origin : node.origins) origin = format("{}/{}", stage.name, origin);
    if (node.origins.empty()) node.origins = {stage.name};
  }
}

/// Keeps the ports of these names, in this order. A lone one may have any name.
void pick_ports(const StageGraph& stage, std::vector<NamedValue>& ports, const Names& names, std::string_view role) {
  if (ports.size() == 1 && names.size() == 1) ports.front().name = names.front();
  std::vector<NamedValue> picked;
  for (const std::string& name : names)
    if (const auto found = std::ranges::find(ports, name, &NamedValue::name);
        found != ports.end() && computed_type(stage.graph[found->value].dtype) == DType::kF32)
      picked.push_back(*found);
  if (picked.size() != names.size() || (role == "inputs" && ports.size() != names.size()))
    fail(ErrorCode::kInvalidFile, "{} should have the float {} {}, but has {}. Check that it is the right file",
         quote(stage.file), role, join(names, ", "), join(ports, ", ", [&](const NamedValue& port) {
           return format("{} ({})", quote(port.name), name_of(stage.graph[port.value].dtype));
         }));
  ports = std::move(picked);
}

StageGraph import_dense(const std::string& name, const SourceModel& source, const Names& inputs, const Names& outputs,
                        Names& notices) {
  ImportedModel imported;
  try {
    imported = import_model(source, {});
  } catch (const Error& error) {
    fail(error.code(), "in {}: {}", quote(source.name), error.what());
  }
  StageGraph stage = {name, source.name, std::move(imported.graph)};
  if (!stage.graph.symbols.empty() || has_host_steps(stage.graph))
    fail(ErrorCode::kUnsupported,
         "{} has sizes or branches that are settled only when it runs. Export it with fixed shapes", quote(stage.file));
  if (find_quantization_record(imported.metadata).scales == kPlaceholderScales)
    imported.notices.emplace_back(kTimingOnlyWarning);
  for (const std::string& notice : imported.notices) notices.push_back(format("{}: {}", quote(stage.file), notice));
  pick_ports(stage, stage.graph.inputs, inputs, "inputs");
  pick_ports(stage, stage.graph.outputs, outputs, "outputs");
  qualify_origins(stage);
  return stage;
}

/// -1 stands for any size from 1 up. `source` is what asks for the shape.
std::vector<int64_t> expect_shape(const StageGraph& stage, std::string_view port, const std::vector<int64_t>& wanted,
                                  std::string_view source) {
  std::vector<int64_t> shape = typical(stage.port(port).shape);
  if (!std::ranges::equal(shape, wanted, [](int64_t size, int64_t own) { return own < 0 ? size > 0 : size == own; }))
    fail(ErrorCode::kInvalidArgument,
         "{} has {} of the shape [{}], but [{}] follows from {}. Use the five files of one export, and the settings "
         "that it was trained with",
         quote(stage.file), port, join(shape, ", "),
         join(wanted, ", ", [](int64_t size) { return size < 0 ? "any" : std::to_string(size); }), source);
  return shape;
}

void check_voxel_grid(const SparseNetwork& backbone, const BevSettings& settings, const std::string& file) {
  std::array<int64_t, 3> sizes = backbone.grid().sizes;
  if (backbone.is_zyx()) std::ranges::reverse(sizes);
  const std::array<int64_t, 3> voxels = voxel_grid(settings);
  // The published networks have a level to spare.
  if (backbone.grid().batch != 1 || sizes[0] != voxels[0] || sizes[1] != voxels[1] ||
      (sizes[2] != voxels[2] && sizes[2] != voxels[2] + 1))
    fail(ErrorCode::kInvalidArgument,
         "{} is for {} grid of {} voxels, but the settings point_minimum, point_maximum and voxel_size make one of {}. "
         "Use the settings that it was trained with",
         quote(file), backbone.grid().batch, join(sizes, "x"), join(voxels, "x"));
}

StageGraph import_lidar(const SourceModel& source, BevDescription& network, bool keep_stages) {
  const SparseNetwork backbone(source);
  const BevSettings& settings = network.settings;
  check_voxel_grid(backbone, settings, source.name);
  network.point_columns = static_cast<int>(std::min<int64_t>(backbone.channels(), INT32_MAX));
  StageGraph stage = {"lidar", source.name};
  SparseBuilder builder(stage.graph);
  builder.set_origins({"voxelize"});
  const ValueId points = add_network_input(builder, network, kBevPoints);
  const ValueId count = add_network_input(builder, network, kBevPointCount);
  const Voxels voxels = voxelize(builder, points, count,
                                 {settings.point_minimum, settings.point_maximum, settings.voxel_size,
                                  settings.points_per_voxel, settings.max_voxels, (settings.max_voxels + 1) / 2},
                                 backbone.grid(), backbone.is_zyx());
  builder.output(std::string(kPointsLeftOutOutput), voxels.points_left_out);
  if (keep_stages) {
    builder.output(std::string(kKeptVoxels), voxels.tensor.features);
    builder.output(std::string(kKeptCoordinates), builder.coordinates_of(voxels.tensor.level));
  }
  const size_t first_layer = stage.graph.nodes.size();
  builder.output("lidar", backbone.lower(builder, voxels.tensor).at(0));
  builder.output(std::string(kSparseStatusOutput), builder.status());
  builder.output(std::string(kActiveSitesOutput), builder.active_sites());
  qualify_origins(stage, first_layer);
  return stage;
}

void describe_cameras(const StageGraph& camera, BevDescription& network) {
  const BevSettings& settings = network.settings;
  const int64_t cameras = network.cameras();
  const auto view = expect_shape(camera, "img", {1, cameras, 3, -1, -1}, "the setting cameras");
  expect_shape(camera, "depth", {1, cameras, 1, view[3], view[4]}, "its img");
  const auto features = expect_shape(camera, "camera_feature", {cameras, -1, -1, -1}, "the setting cameras");
  expect_shape(camera, "camera_depth_weights", {cameras, depth_bins(settings), features[1], features[2]},
               "its camera_feature and the settings depth_minimum, depth_maximum and depth_step");
  for (int axis = 0; axis < 2; ++axis) {
    const double scaled = 1.0 * settings.image_size[axis] * settings.image_scale;
    const int64_t end = settings.image_crop[axis] + view[4 - axis];
    if (static_cast<double>(end) > scaled + 1)
      fail(ErrorCode::kInvalidArgument,
           "{} takes images {} pixels {}, which from image_crop reach {}, but image_size times image_scale is {:g}. "
           "Use the settings that it was trained with",
           quote(camera.file), view[4 - axis], axis == 0 ? "wide" : "high", end, scaled);
    if (view[4 - axis] > kMaxPreprocessedSide || features[2 - axis] > view[4 - axis])
      fail(ErrorCode::kUnsupported, "{} has images of over {} pixels a side, or features larger than its images",
           quote(camera.file), kMaxPreprocessedSide);
    network.view_size[axis] = static_cast<int>(view[4 - axis]);
    network.feature_size[axis] = static_cast<int>(features[2 - axis]);
  }
}

void check_joints(const BevModels& models) {
  const BevSettings& settings = models.network.settings;
  const std::array<int64_t, 3> pool = pool_grid(settings), voxels = voxel_grid(settings);
  expect_shape(models.vtransform, "feat_in",
               {1, models.camera.port("camera_feature").shape[3].constant(), pool[0], pool[1]},
               "the camera's features and the settings pool_minimum, pool_maximum and pool_cell_size");
  const auto expect_joined = [](const StageGraph& from, const StageGraph& to, std::string_view port) {
    expect_shape(to, port, typical(from.port(port).shape), quote(from.file));
  };
  expect_joined(models.vtransform, models.fuser, "feat_out");
  expect_joined(models.lidar, models.fuser, "lidar");
  expect_joined(models.fuser, models.head, "middle");
  expect_shape(models.head, "middle", {1, -1, voxels[0] / settings.head_stride, voxels[1] / settings.head_stride},
               "the grid of voxels and the setting head_stride");
  const int64_t proposals =
      expect_shape(models.head, "score", {1, std::ssize(settings.classes), -1}, "the setting classes")[2];
  for (const auto& [port, rows] : {std::pair{"rot", 2}, {"dim", 3}, {"reg", 2}, {"height", 1}, {"vel", 2}})
    expect_shape(models.head, port, {1, rows, proposals}, "its score");
}

/// Rounding can reorder the proposals, so a comparison needs to know which were chosen.
void expose_proposals(StageGraph& head) {
  Graph& graph = head.graph;
  const Dim proposals = head.port("score").shape[2];
  const auto chooses = [&](const Node& node) {
    const Sort* const sort = node.as<Sort>();
    return sort != nullptr && sort->descending && graph[node.output()].shape[sort->axis] == proposals;
  };
  if (std::ranges::count_if(graph.nodes, chooses) != 1) return;
  const Node& node = *std::ranges::find_if(graph.nodes, chooses);
  graph.outputs.push_back({"heatmap", node.inputs[0]});
  graph.outputs.push_back({"proposals", node.output()});
}

}  // namespace

BevSources BevSources::read(const std::string& folder) {
  const auto exists = [&](const std::string& name) { return access((folder + "/" + name).c_str(), F_OK) == 0; };
  const bool is_zyx = !exists("lidar.backbone.xyz.onnx") && exists("lidar.backbone.zyx.onnx");
  const Names names = {format("lidar.backbone.{}.onnx", is_zyx ? "zyx" : "xyz"), "camera.backbone.onnx",
                       "camera.vtransform.onnx", "fuser.onnx", "head.bbox.onnx"};
  Names missing = names;
  std::erase_if(missing, exists);
  if (!missing.empty())
    fail(ErrorCode::kInvalidFile, "{} lacks {}. Give the folder that holds BEVFusion's five models", quote(folder),
         join(missing, ", "));
  const auto model = [&](int index) { return read_model(folder + "/" + names[index]); };
  return {model(0), model(1), model(2), model(3), model(4)};
}

BevModels import_bev_models(const BevSources& sources, const BevSettings& settings, bool keep_stages) {
  check(settings);
  BevModels models = {{settings}};
  Names& notices = models.notices;
  models.lidar = import_lidar(sources.lidar, models.network, keep_stages);
  models.camera =
      import_dense("camera", sources.camera, {"img", "depth"}, {"camera_feature", "camera_depth_weights"}, notices);
  describe_cameras(models.camera, models.network);
  models.vtransform = import_dense("vtransform", sources.vtransform, {"feat_in"}, {"feat_out"}, notices);
  models.fuser = import_dense("fuser", sources.fuser, {"camera", "lidar"}, {"middle"}, notices);
  models.fuser.graph.inputs.front().name = "feat_out";
  models.head =
      import_dense("head", sources.head, {"middle"}, {"score", "rot", "dim", "reg", "height", "vel"}, notices);
  check_joints(models);
  if (keep_stages) expose_proposals(models.head);
  return models;
}

}  // namespace tenon
