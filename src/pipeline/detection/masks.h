#pragma once

#include "pipeline/preprocessing.h"
#include "tenon/detect.h"

namespace tenon {

/// The frame's pixels inside `box` where the weighted sum of the prototypes, interpolated bilinearly, is positive.
/// `prototypes` is float16[coefficients, height, width], and covers a network's input of the size `input`.
Mask make_mask(const Tensor& prototypes, std::span<const float> coefficients, ImageSize input, const Affine& to_source,
               const std::array<float, 4>& box);

/// The mask within a frame, as the "counts" of COCO's compressed run-length encoding.
std::string coco_runs(const Mask& mask, ImageSize frame);

}  // namespace tenon
