#include "bevfusion_report.h"

#include "console.h"
#include "json.h"

namespace tenon::cli {
namespace {

using Rows = std::vector<std::vector<std::string>>;

Json box_json(const Box3d& box, const BevSettings& settings) {
  return Json::object({{"position", Json::array(std::array{box.x, box.y, box.z})},
                       {"size", Json::array(std::array{box.width, box.length, box.height})},
                       {"yaw", box.yaw},
                       {"velocity", Json::array(std::array{box.velocity_x, box.velocity_y})},
                       {"score", box.score},
                       {"class", box.class_index},
                       {"label", settings.classes.at(box.class_index)}});
}

Json times_json(const BevTimes& times, bool with_layers) {
  const auto stage_json = [](const BevStage& stage) {
    return Json::object({{"name", stage.name}, {"precision", stage.precision}, {"median_ms", stage.median_ms}});
  };
  const auto layer_json = [](const BevLayer& layer) {
    return Json::object(
        {{"stage", layer.stage}, {"name", layer.name}, {"variant", layer.variant}, {"median_ms", layer.median_ms}});
  };
  Json::Members members = {{"stages", Json::array(times.stages, stage_json)},
                           {"network_ms", times.network_ms},
                           {"frame_ms", times.frame_ms}};
  if (with_layers) members.emplace_back("layers", Json::array(times.layers, layer_json));
  return Json::object(members);
}

void print_boxes(std::span<const Box3d> boxes, const BevSettings& settings) {
  Rows rows = {
      {" score", "class", "     x", "     y", "     z", "width", "length", "height", "  yaw", "   vx", "   vy"}};
  for (const Box3d& box : boxes) {
    rows.push_back({format("{:5.1f}%", 100 * box.score), settings.classes.at(box.class_index), format("{:6.2f}", box.x),
                    format("{:6.2f}", box.y), format("{:6.2f}", box.z), format("{:5.2f}", box.width),
                    format("{:6.2f}", box.length), format("{:6.2f}", box.height), format("{:5.2f}", box.yaw),
                    format("{:5.1f}", box.velocity_x), format("{:5.1f}", box.velocity_y)});
  }
  if (!boxes.empty()) print_table(rows, "  ");
}

void print_times(const BevTimes& times, bool with_layers) {
  const auto time = [](double milliseconds) { return format("{:9.3f}", milliseconds); };
  if (with_layers && !times.layers.empty()) {
    Rows rows = {{"stage", "       ms", "layer", "kernel"}};
    for (const BevLayer& layer : times.layers)
      rows.push_back({layer.stage, time(layer.median_ms), layer.name, layer.variant});
    print_line("");
    print_table(rows, "  ");
  }
  Rows rows = {{"stage", "precision", "       ms"}};
  for (const BevStage& stage : times.stages) rows.push_back({stage.name, stage.precision, time(stage.median_ms)});
  rows.push_back({"all together", "", time(times.network_ms)});
  rows.push_back({"with copies", "", time(times.frame_ms)});
  print_line("");
  print_table(rows, "  ");
}

}  // namespace

void print_bev_frame(const Arguments& arguments, const BevFusion& network, const std::string& folder, int64_t points,
                     const BevResult& result, const std::optional<BevTimes>& times) {
  const BevSettings& settings = network.settings();
  if (arguments.has("--json")) {
    Json::Members members = {
        {"frame", folder},
        {"points", points},
        {"points_left_out", result.points_left_out},
        {"active_sites", Json::array(result.active_sites)},
        {"boxes", Json::array(result.boxes, [&](const Box3d& box) { return box_json(box, settings); })}};
    if (times) members.emplace_back("times", times_json(*times, arguments.has("--layers")));
    return print_line(Json::object(members).text());
  }
  print_line(format("{}: {}; {} voxels from {} points, of which {} are out of range or not finite", printable(folder),
                    number_of(result.boxes.size(), "box"), result.active_sites.front(), points,
                    result.points_left_out));
  print_boxes(result.boxes, settings);
  if (times) print_times(*times, arguments.has("--layers"));
}

}  // namespace tenon::cli
