#include "perception/bev/made_up_frame.h"

#include <cmath>
#include <numbers>

#include "base/arithmetic.h"
#include "base/tensor.h"

namespace tenon {
namespace {

/// Points come in patches, since a sparse layer's sums grow with the neighbours that a voxel has.
Tensor made_up_points(const BevSettings& settings, int64_t count, int64_t columns) {
  constexpr int64_t kPatchPoints = 64;
  constexpr float kPatchVoxels = 12, kMostIntensity = 255, kOldestSeconds = 0.5F;
  Tensor points = random_tensor(DType::kF32, {count, columns}, 0, 0, 1);
  const Tensor centres = random_tensor(DType::kF32, {ceil_div(count, kPatchPoints), 3}, 1, 0, 1);
  for (int64_t row = 0; row < count; ++row) {
    const std::span<float> point = points.elements<float>().subspan(row * columns, columns);
    const int64_t patch = row / kPatchPoints;
    for (int axis = 0; axis < 3; ++axis) {
      const float extent = settings.point_maximum[axis] - settings.point_minimum[axis];
      const float side = std::min(extent, settings.voxel_size[axis] * (axis == patch % 3 ? 1 : kPatchVoxels));
      point[axis] = settings.point_minimum[axis] + centres.elements<float>()[patch * 3 + axis] * (extent - side) +
                    point[axis] * side;
    }
    // Four columns end in a reflectance up to 1. Most of a lidar's returns are faint.
    if (columns > 4) point[3] *= point[3] * point[3] * kMostIntensity, point[4] *= kOldestSeconds;
  }
  return points;
}

Frame made_up_image(int width, int height, uint64_t seed) {
  constexpr int kBlotch = 24, kGrain = 31;
  const int64_t across = width / kBlotch + 1;
  const Tensor blotches = random_tensor(DType::kU8, {height / kBlotch + 1, across, 3}, seed, 0, 255 - kGrain);
  const auto image = std::make_shared<Tensor>(random_tensor(DType::kU8, {height, width, 3}, seed + 1, 0, kGrain));
  const std::span<const uint8_t> colours = blotches.elements<uint8_t>();
  uint8_t* sample = image->elements<uint8_t>().data();
  for (int y = 0; y < height; ++y)
    for (int x = 0; x < width; ++x)
      for (int channel = 0; channel < 3; ++channel)
        *sample++ += colours[(y / kBlotch * across + x / kBlotch) * 3 + channel];
  return {.pixels = image->elements<uint8_t>().data(), .width = width, .height = height, .owner = image};
}

CameraCalibration level_camera_at(float angle, float width, float height) {
  const float c = std::cos(angle), s = std::sin(angle), focal = 0.8F * width;
  return {{s, 0, c, 0, -c, 0, s, 0, 0, -1, 0, 0, 0, 0, 0, 1},
          {focal, 0, width / 2, 0, 0, focal, height / 2, 0, 0, 0, 1, 0, 0, 0, 0, 1}};
}

}  // namespace

BevFrame made_up_bev_frame(const BevDescription& network, int64_t points) {
  const auto [width, height] = network.settings.image_size;
  BevFrame frame = {made_up_points(network.settings, points, network.point_columns)};
  for (int64_t camera = 0; camera < network.cameras(); ++camera) {
    const float turn = static_cast<float>(camera) / static_cast<float>(network.cameras());
    frame.images.push_back(made_up_image(width, height, 2 * camera + 2));
    frame.calibration.push_back(
        level_camera_at(2 * std::numbers::pi_v<float> * turn, static_cast<float>(width), static_cast<float>(height)));
  }
  return frame;
}

}  // namespace tenon
