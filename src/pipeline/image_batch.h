// Image files in, the input of the preprocessing program on the CPU out.
#pragma once

#include <functional>
#include <span>

#include "pipeline/image.h"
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

struct ImageReceiver {
  /// `paths` names each image. Batches keep the order of the files.
  std::function<void(std::span<const std::string> paths, std::span<const Image> images)> batch;
  /// A file that could not be read. The others go on.
  std::function<void(const Error& error)> failure;
};

/// Decodes the files on all cores and hands them on, on the calling thread, in batches of `batch` images, or fewer
/// where they are very large.
void read_image_batches(std::span<const std::string> paths, int64_t batch, const ImageReceiver& receiver);

}  // namespace tenon
