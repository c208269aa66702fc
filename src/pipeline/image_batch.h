// Image files in, the inputs of an engine's preprocessing program out.
#pragma once

#include <functional>
#include <span>

#include "pipeline/image.h"
#include "pipeline/preprocessing.h"
#include "tenon/tensor.h"

namespace tenon {

// The program's inputs, which are those of the Resample primitive. Engines store these names.
constexpr const char* kPixelsInput = "pixels";
constexpr const char* kWindowsInput = "windows";
constexpr const char* kWeightsInput = "weights";
constexpr const char* kChannelsInput = "channels";
/// The most pixel bytes, and the most weights, in one batch: the windows index them with 32 bits.
constexpr int64_t kMaxBatchElements = (int64_t{1} << 31) - 1;

/// The inputs for `images`, followed by black images up to `batch`.
TensorMap pack_images(std::span<const Image> images, int64_t batch, const Preprocessing& preprocessing);

struct ImageReceiver {
  /// `paths` names each image. Batches keep the order of the files.
  std::function<void(std::span<const std::string> paths, std::span<const Image> images)> batch;
  /// A file that could not be read. The others go on.
  std::function<void(const Error& error)> failure;
};

/// Decodes the files on all cores and hands them on, on the calling thread, in batches of `batch` images, or fewer
/// where they are very large.
void read_image_batches(std::span<const std::string> paths, int64_t batch, ChannelOrder order,
                        const ImageReceiver& receiver);

}  // namespace tenon
