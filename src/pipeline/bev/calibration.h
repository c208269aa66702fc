// One camera's matrices, and whether they make sense.
#pragma once

#include "pipeline/bev/transform.h"

namespace tenon {

/// Throws kInvalidArgument, naming the camera and the matrix, if one is singular, transposed or not finite, or if the
/// augmentation is not that of the settings, or `lidar_to_image` is not what the other matrices make.
void check_calibration(const CameraCalibration& camera, const std::string& name, const BevSettings& settings);

/// From the lidar's frame to the whole image's pixels, times the depth.
Transform projection_of(const CameraCalibration& camera);

}  // namespace tenon
