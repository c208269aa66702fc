#pragma once

#include "arrays.h"
#include "pipeline/pictures/device_pool.h"
#include "tenon/pipeline.h"

namespace tenon::python {

/// An array of [height, width] or [height, width, 3] bytes, whose rows may have gaps between them. Throws
/// kInvalidArgument for any other.
Frame frame_of(const nb::ndarray<nb::ro>& array, bool is_bgr);
/// From one array of both planes, or from two.
Frame nv12_frame_of(std::span<const nb::ndarray<nb::ro>> planes, bool is_bt709);

/// A frame's RGB pixels, with no gaps, in a GPU's memory.
struct GpuPixels {
  Frame frame;
};
/// Uploads the RGB frame into a buffer of `pool`, unless it is on a GPU already.
GpuPixels on_gpu(Frame frame, int gpu, DevicePool& pool);
/// A copy of the RGB frame, for NumPy.
nb::object host_array_of(const Frame& frame);

void bind_frames(nb::module_& module);

}  // namespace tenon::python
