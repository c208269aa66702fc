#include "pipeline/detection/rows.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "pipeline/detection/masks.h"

namespace tenon {
namespace {

using Point = std::array<float, 2>;

Point mapped(const Affine& map, double x, double y) {
  const auto [to_x, to_y] = map(x, y);
  return {static_cast<float>(to_x), static_cast<float>(to_y)};
}

Point within(const Frame& frame, const Point& point) {
  return {std::clamp(point[0], 0.0F, static_cast<float>(frame.width)),
          std::clamp(point[1], 0.0F, static_cast<float>(frame.height))};
}

std::array<float, 4> enclosing(const Frame& frame, const std::array<Point, 4>& corners) {
  Point least = corners[0], greatest = corners[0];
  for (const Point& corner : corners) {
    for (const int axis : {0, 1})
      least[axis] = std::min(least[axis], corner[axis]), greatest[axis] = std::max(greatest[axis], corner[axis]);
  }
  least = within(frame, least), greatest = within(frame, greatest);
  return {least[0], least[1], greatest[0], greatest[1]};
}

OrientedBox oriented_box(const Affine& map, std::span<const float> row) {
  const double angle = row[kRowStart], c = std::cos(angle), s = std::sin(angle);
  const Affine turn = {{map.m[0], map.m[1], 0, map.m[3], map.m[4], 0}};
  const Point center = mapped(map, row[0], row[1]), along = mapped(turn, c, s), across = mapped(turn, -s, c);
  return {center[0], center[1], row[2] * std::hypot(along[0], along[1]), row[3] * std::hypot(across[0], across[1]),
          std::atan2(along[1], along[0])};
}

Detection detection_in(std::span<const float> row, const DetectorSettings& settings, const FrameResult& result) {
  const Affine& map = result.to_source;
  Detection found = {.score = row[4], .class_index = static_cast<int>(row[5])};
  if (settings.task == DetectionTask::kOriented) {
    found.oriented = oriented_box(map, row);
    found.box = enclosing(result.frame, found.oriented->corners());
    return found;
  }
  found.box = enclosing(result.frame, {mapped(map, row[0], row[1]), mapped(map, row[2], row[1]),
                                       mapped(map, row[2], row[3]), mapped(map, row[0], row[3])});
  for (int i = 0; settings.task == DetectionTask::kPose && i < settings.keypoints.count; ++i) {
    const std::span<const float> numbers = row.subspan(kRowStart + i * settings.keypoints.numbers);
    const Point point = within(result.frame, mapped(map, numbers[0], numbers[1]));
    found.keypoints.push_back({point[0], point[1], settings.keypoints.numbers == 3 ? numbers[2] : 1});
  }
  return found;
}

const Tensor& output_named(const FrameResult& result, const char* name, int rank) {
  const auto found = result.outputs.find(name);
  if (found == result.outputs.end() || found->second.rank() != rank)
    fail(ErrorCode::kInvalidArgument, "this result is not from a detector's decoding: it lacks {}", quote(name));
  return found->second;
}

}  // namespace

std::array<Point, 4> OrientedBox::corners() const {
  const float c = std::cos(angle), s = std::sin(angle);
  const auto corner = [&](float along, float across) {
    return Point{x + (along * width * c - across * height * s) / 2, y + (along * width * s + across * height * c) / 2};
  };
  return {corner(-1, -1), corner(1, -1), corner(1, 1), corner(-1, 1)};
}

std::vector<Detection> read_detections(const DetectorSettings& settings, const FrameResult& result) {
  std::vector<Detection> detections;
  if (result.status != FrameStatus::kDone) return detections;
  const Tensor& rows = output_named(result, kRowsOutput, 2);
  const Tensor* const prototypes =
      settings.task == DetectionTask::kSegment ? &output_named(result, kPrototypesOutput, 3) : nullptr;
  int extras = settings.task == DetectionTask::kOriented ? 1 : settings.keypoints.count * settings.keypoints.numbers;
  if (prototypes != nullptr) extras = static_cast<int>(prototypes->shape()[0]);
  const int64_t width = rows.shape()[1];
  if (rows.dtype() != DType::kF32 || width != kRowStart + extras)
    fail(ErrorCode::kInvalidFile, "the engine's decoding does not fit its settings. Build it again.");

  for (int64_t place = 0; place < rows.shape()[0]; ++place) {
    const std::span<const float> row = rows.elements<float>().subspan(place * width, width);
    if (row[5] < 0) break;
    if (!std::ranges::all_of(row, [](float value) { return std::isfinite(value); })) {
      fail(ErrorCode::kInvalidArgument, "the boxes{} are not finite. Check the preprocessing, or try --precision fp32.",
           result.frame.source.empty() ? "" : " for " + quote(result.frame.source));
    }
    if (row[5] >= static_cast<float>(settings.classes > 0 ? settings.classes : kMostClasses)) {
      fail(ErrorCode::kInvalidArgument, "the model gave the class {}, for which it has no name. Check {}.", row[5],
           "--labels and --layout");
    }
    Detection found = detection_in(row, settings, result);
    if (prototypes != nullptr) {
      found.mask = make_mask(*prototypes, row.subspan(kRowStart), settings.input, result.to_source, found.box);
      if (std::ranges::find(found.mask->pixels, 1) == found.mask->pixels.end()) continue;
    }
    detections.push_back(std::move(found));
  }
  return detections;
}

}  // namespace tenon
