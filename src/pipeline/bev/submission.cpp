#include <algorithm>
#include <cmath>
#include <set>

#include "base/error.h"
#include "base/file.h"
#include "io/json.h"
#include "pipeline/bev/transform.h"
#include "tenon/bev_files.h"

namespace tenon {
namespace {

constexpr size_t kMostBoxes = 500;
constexpr double kSlowestMoving = 0.2;  // Metres a second.

/// The network has no head for attributes, so they follow from the speed, as in BEVFusion's own evaluation.
struct Category {
  std::string_view name, moving, still;
};

constexpr Category kCategories[] = {{"car", "vehicle.moving", "vehicle.parked"},
                                    {"truck", "vehicle.moving", "vehicle.parked"},
                                    {"construction_vehicle", "vehicle.moving", "vehicle.parked"},
                                    {"bus", "vehicle.moving", "vehicle.stopped"},
                                    {"trailer", "vehicle.moving", "vehicle.parked"},
                                    {"barrier", "", ""},
                                    {"motorcycle", "cycle.with_rider", "cycle.without_rider"},
                                    {"bicycle", "cycle.with_rider", "cycle.without_rider"},
                                    {"pedestrian", "pedestrian.moving", "pedestrian.standing"},
                                    {"traffic_cone", "", ""}};

std::string box_json(const NuscenesSample& sample, const Box3d& box, const Category& category) {
  const auto numbers = [&](std::span<const double> values) {
    return join(values, ", ", [&](double value) {
      if (!std::isfinite(value))
        fail(ErrorCode::kInvalidArgument, "a box of the sample {} has a number that is not finite",
             quote(sample.token));
      return format("{:.8g}", value);
    });
  };
  const Transform to_world = Transform::of(sample.ego_to_global).after(Transform::of(sample.lidar_to_ego));
  const Vector3 velocity = to_world.turn({box.velocity_x, box.velocity_y, 0});
  return format(R"({{"sample_token": {}, "translation": [{}], "size": [{}], "rotation": [{}], "velocity": [{}], )"
                R"("detection_name": "{}", "detection_score": {}, "attribute_name": "{}"}})",
                json_string(sample.token), numbers(to_world.move({box.x, box.y, box.z + box.height / 2})),
                numbers(Vector3{box.width, box.length, box.height}), numbers(to_world.quaternion(heading_of(box))),
                numbers(std::span(velocity).first(2)), category.name, numbers(std::array<double, 1>{box.score}),
                std::hypot(velocity[0], velocity[1]) > kSlowestMoving ? category.moving : category.still);
}

}  // namespace

struct NuscenesSubmission::State {
  explicit State(const std::string& path) : file(path) {}

  AtomicFile file;
  std::vector<Category> categories;
  std::set<std::string> tokens;
};

NuscenesSubmission::NuscenesSubmission(const std::string& path, const std::vector<std::string>& classes)
    : state_(std::make_unique<State>(path)) {
  for (const std::string& name : classes) {
    const auto* found = std::ranges::find(kCategories, name, &Category::name);
    if (found == std::end(kCategories)) {
      fail(ErrorCode::kInvalidArgument, "a nuScenes submission cannot hold the class {}. Its classes are {}.",
           quote(name), join(kCategories, ", ", [](const Category& category) { return category.name; }));
    }
    state_->categories.push_back(*found);
  }
  state_->file.write(R"({"meta": {"use_camera": true, "use_lidar": true, "use_radar": false, "use_map": false, )"
                     R"("use_external": false}, "results": {)");
}

NuscenesSubmission::NuscenesSubmission(NuscenesSubmission&&) noexcept = default;
NuscenesSubmission& NuscenesSubmission::operator=(NuscenesSubmission&&) noexcept = default;
NuscenesSubmission::~NuscenesSubmission() = default;

void NuscenesSubmission::add(const NuscenesSample& sample, std::span<const Box3d> boxes) {
  if (!state_) fail(ErrorCode::kInvalidArgument, "the submission is finished, and takes no more samples");
  const std::string name = "the sample " + quote(sample.token);
  if (state_->tokens.contains(sample.token)) fail(ErrorCode::kInvalidArgument, "{} is in the submission already", name);
  if (boxes.size() > kMostBoxes) {
    fail(ErrorCode::kInvalidArgument, "{} has {} boxes, and nuScenes takes {}. Raise the confidence.", name,
         boxes.size(), kMostBoxes);
  }
  check_rigid(sample.lidar_to_ego, "lidar2ego of " + name);
  check_rigid(sample.ego_to_global, "ego2global of " + name);
  const std::string text = join(boxes, ",\n", [&](const Box3d& box) {
    if (box.class_index < 0 || box.class_index >= std::ssize(state_->categories))
      fail(ErrorCode::kInvalidArgument, "a box of {} has the class {}, which has no name", name, box.class_index);
    return box_json(sample, box, state_->categories[box.class_index]);
  });
  state_->file.write(format("{}\n{}: [\n{}]", state_->tokens.empty() ? "" : ",", json_string(sample.token), text));
  state_->tokens.insert(sample.token);
}

void NuscenesSubmission::finish() {
  if (!state_) return;
  state_->file.write("}}\n");
  state_->file.commit();
  state_.reset();
}

}  // namespace tenon
