// The input of the preprocessing program, for the CPU backend.
#pragma once

#include <span>

#include "media/image.h"
#include "pipeline/placement.h"

namespace tenon {

/// The program's one input. Engines store this name.
constexpr const char* kFramesInput = "frames";

/// Refers to the image's pixels.
Frame frame_of(const Image& image);

/// The input for frames in host memory, followed by blank ones up to `batch`. It refers to their pixels, so it serves
/// only the CPU backend. `to_source`, if not empty, gets each frame's map.
TensorMap pack_frames(std::span<const Frame> frames, int64_t batch, const Preprocessing& preprocessing,
                      std::span<Affine> to_source = {});
TensorMap pack_images(std::span<const Image> images, int64_t batch, const Preprocessing& preprocessing);

}  // namespace tenon
