#include "pipeline/pictures/host_pixels.h"

#include <cstring>

#include "base/error.h"
#include "driver/api.h"

namespace tenon {

Image image_of(const Frame& frame, std::vector<uint8_t> storage) {
  const size_t row = size_t{3} * frame.width, pitch = frame.pitch_bytes > 0 ? frame.pitch_bytes : row;
  TENON_ASSERT(frame.format == PixelFormat::kRgb && frame.pixels != nullptr);
  Image image = {frame.width, frame.height, std::move(storage)};
  image.pixels.resize(row * frame.height);
  if (frame.memory != FrameMemory::kDevice) {
    for (int y = 0; y < frame.height; ++y) std::memcpy(&image.pixels[y * row], frame.pixels + y * pitch, row);
    return image;
  }
  TENON_ASSERT(pitch == row);
  const DeviceScope scope(frame.device);
  TENON_CUDA(cuMemcpyDtoHAsync, image.pixels.data(), reinterpret_cast<CUdeviceptr>(frame.pixels), image.pixels.size(),
             CU_STREAM_PER_THREAD);
  TENON_CUDA(cuStreamSynchronize, CU_STREAM_PER_THREAD);
  return image;
}

}  // namespace tenon
