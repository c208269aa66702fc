#include "pipeline/bev/calibration.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"

namespace tenon {
namespace {

Transform own_projection(const CameraCalibration& camera) {
  return Transform::of(camera.intrinsics).after(Transform::of(camera.camera_to_lidar).inverse());
}

void check_projection(const CameraCalibration& camera, const std::string& name, const BevSettings& settings) {
  // Of the image's longer side, and of the depth. Matrices that were rounded to float16 stay well within it.
  constexpr double kTolerance = 0.01;
  if (!camera.lidar_to_image) return;
  const Transform own_to_given = projection_of(camera).after(own_projection(camera).inverse());
  const auto [width, height] = settings.image_size;
  double pixels = 0, depth_share = 0;
  // The corners of what the camera sees, near and far.
  for (const double depth : {settings.depth_maximum / 10.0, 1.0 * settings.depth_maximum}) {
    for (const auto& [x, y] : {std::pair(0, 0), {width, 0}, {0, height}, {width, height}}) {
      const Vector3 seen = own_to_given.move({x * depth, y * depth, depth});
      pixels = std::max(pixels, std::hypot(seen[0] / seen[2] - x, seen[1] / seen[2] - y));
      depth_share = std::max(depth_share, std::abs(seen[2] / depth - 1));
    }
  }
  if (pixels <= kTolerance * std::max(width, height) && depth_share <= kTolerance) return;
  fail(ErrorCode::kInvalidArgument,
       "camera {} has a lidar_to_image matrix that disagrees with its intrinsics and camera_to_lidar, by up to {:.0f} "
       "pixels and {:.0f}% of the depth. Correct whichever is wrong, or leave lidar_to_image out",
       quote(name), pixels, 100 * depth_share);
}

}  // namespace

void check_calibration(const CameraCalibration& camera, const std::string& name, const BevSettings& settings) {
  const auto expect = [&](bool holds, std::string_view key, const Matrix4& matrix, std::string_view fault) {
    if (!holds)
      fail(ErrorCode::kInvalidArgument, "camera {} has the {} matrix [{}], which {}", quote(name), key,
           join(matrix, ", "), fault);
  };
  const auto expect_regular = [&](std::string_view key, const Matrix4& matrix) {
    expect(std::ranges::all_of(matrix, [](float number) { return std::isfinite(number); }), key, matrix,
           "is not finite. Check the calibration");
    expect(!Transform::of(matrix).is_singular(), key, matrix, "is singular. Check the calibration");
    expect(std::abs(matrix[12]) + std::abs(matrix[13]) + std::abs(matrix[14]) < 1e-4F, key, matrix,
           "has a last row that does not start with three zeros. If it is transposed, give it row by row");
  };
  expect_regular("camera_to_lidar", camera.camera_to_lidar);
  expect_regular("intrinsics", camera.intrinsics);
  expect(camera.intrinsics[8] == 0 && camera.intrinsics[9] == 0, "intrinsics", camera.intrinsics,
         "has a third row that does not start with two zeros. If it is transposed, give it row by row");
  if (camera.lidar_to_image) expect_regular("lidar_to_image", *camera.lidar_to_image);
  check_projection(camera, name, settings);
  if (!camera.image_augmentation) return;
  const float scale = settings.image_scale;
  const auto left = static_cast<float>(settings.image_crop[0]), top = static_cast<float>(settings.image_crop[1]);
  const Matrix4 wanted = {scale, 0, 0, -left, 0, scale, 0, -top, 0, 0, 1, 0, 0, 0, 0, 1};
  const auto is_near = [](float given, float own) { return std::abs(given - own) <= 1e-4F * (1 + std::abs(own)); };
  expect(std::ranges::equal(*camera.image_augmentation, wanted, is_near), "image augmentation",
         *camera.image_augmentation,
         format("is not the scaling by {} and the crop at ({}, {}) that its image gets. Set image_scale and "
                "image_crop to those that the model was trained with",
                scale, left, top));
}

Transform projection_of(const CameraCalibration& camera) {
  return camera.lidar_to_image ? Transform::of(*camera.lidar_to_image) : own_projection(camera);
}

}  // namespace tenon
