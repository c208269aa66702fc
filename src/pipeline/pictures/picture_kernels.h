#pragma once

#include "driver/resources.h"
#include "pipeline/pictures/picture_math.h"

namespace tenon {

/// The kernels of picture_math.h on one GPU. Any thread may launch them.
class PictureKernels {
 public:
  explicit PictureKernels(int device);

  // These need a DeviceScope.
  void launch(pictures::VideoToRgb job, StreamHandle stream) const;
  void launch(pictures::MapToFrame job, StreamHandle stream) const;

 private:
  Module module_;
  CUfunc_st* video_to_rgb_;
  CUfunc_st* map_to_frame_;
};

}  // namespace tenon
