// nvJPEG, opened at run time where it is installed.
#pragma once

#include <memory>
#include <span>

#include "base/bytes.h"
#include "driver/resources.h"
#include "tenon/pipeline.h"

namespace tenon {

/// nvJPEG on one GPU. Any thread may use it.
struct JpegLibrary;

/// Takes the GPU's hardware decoder or, unless `hardware_only`, its multiprocessors. Throws kUnsupported, with the
/// cause and the cure, if nvJPEG is missing or does not start.
std::shared_ptr<const JpegLibrary> open_jpeg_library(int device, bool hardware_only);

/// Belongs to one thread at a time.
class GpuJpegDecoder {
 public:
  explicit GpuJpegDecoder(std::shared_ptr<const JpegLibrary> library);

  /// Decodes files that `measure_plain_jpeg` took, whose frames give their sizes, and waits. The frames then refer to
  /// GPU memory that lasts until the next call. False, with the frames untouched, if nvJPEG refused any.
  bool decode(std::span<const Bytes> files, std::span<Frame* const> frames);

 private:
  std::shared_ptr<const JpegLibrary> library_;
  Stream stream_;
  Event done_;
  DeviceBuffer pixels_;
  std::shared_ptr<void> state_;
  size_t batch_ = 0;  ///< What the state was set up for.
};

}  // namespace tenon
