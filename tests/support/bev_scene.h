// A BEVFusion small enough to work out by hand: an 8 by 4 grid of metre cells, and two cameras back to back.
#pragma once

#include "base/tensor.h"
#include "tenon/bevfusion.h"

namespace tenon::testing {

/// The network sees the 4 by 2 pixels from (2, 1) on.
inline BevSettings small_bev_settings() {
  return {.point_minimum = {-4, -2, -1},
          .point_maximum = {4, 2, 1},
          .voxel_size = {1, 1, 2},
          .max_points = 8,
          .max_voxels = 4,
          .cameras = {"front", "back"},
          .image_size = {8, 4},
          .image_scale = 1,
          .image_crop = {2, 1},
          .image_mean = {0, 0, 0},
          .image_std = {1, 1, 1},
          .depth_minimum = 1.5,
          .depth_maximum = 5.5,
          .depth_step = 3,
          .pool_minimum = {-4, -2, -10},
          .pool_maximum = {4, 2, 10},
          .pool_cell_size = {1, 1, 20},
          .classes = {"car", "bus"},
          .head_stride = 1};
}

/// At the origin, looking along x times `ahead`, which is 1 or -1. Its focal length is 2, and its centre (3.5, 1.5).
inline CameraCalibration level_camera(float ahead) {
  return {{0, 0, ahead, 0, -ahead, 0, 0, 0, 0, -1, 0, 0, 0, 0, 0, 1},
          {2, 0, 3.5, 0, 0, 2, 1.5, 0, 0, 0, 1, 0, 0, 0, 0, 1}};
}

/// With images of noise. A point is four numbers.
inline BevFrame small_bev_frame(const std::vector<double>& points = {}) {
  BevFrame frame = {
      tensor_from_doubles(DType::kF32, {std::ssize(points) / 4, 4}, points), {}, {level_camera(1), level_camera(-1)}};
  for (const uint64_t seed : {1, 2}) {
    const auto image = std::make_shared<Tensor>(random_tensor(DType::kU8, {4, 8, 3}, seed, 0, 255));
    frame.images.push_back({.pixels = image->elements<uint8_t>().data(), .width = 8, .height = 4, .owner = image});
  }
  return frame;
}

}  // namespace tenon::testing
