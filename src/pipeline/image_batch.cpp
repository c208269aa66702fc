#include "pipeline/image_batch.h"

#include <algorithm>

#include "base/error.h"

namespace tenon {

Frame frame_of(const Image& image) {
  return {.pixels = image.pixels.data(), .width = image.width, .height = image.height};
}

TensorMap pack_frames(std::span<const Frame> frames, int64_t batch, const Preprocessing& preprocessing,
                      std::span<Affine> to_source) {
  check(preprocessing);
  TENON_ASSERT(std::ssize(frames) <= batch);
  struct Packed {
    std::vector<resample::FrameDescriptor> descriptors;
    std::vector<std::vector<int32_t>> tables;
  };
  const auto packed = std::make_shared<Packed>();
  packed->descriptors.resize(batch);
  for (size_t i = 0; i < frames.size(); ++i) {
    const Frame frame = completed(frames[i]);
    Placement placement = place(frame, preprocessing);
    if (!to_source.empty()) to_source[i] = placement.to_source;
    packed->descriptors[i] = with_addresses(placement, frame, placement.table.data());
    packed->tables.push_back(std::move(placement.table));
  }
  const std::shared_ptr<std::byte> data(packed, reinterpret_cast<std::byte*>(packed->descriptors.data()));
  return {{kFramesInput, Tensor(DType::kI64, {batch, resample::kDescriptorWords}, data)}};
}

TensorMap pack_images(std::span<const Image> images, int64_t batch, const Preprocessing& preprocessing) {
  std::vector<Frame> frames(images.size());
  std::ranges::transform(images, frames.begin(), frame_of);
  return pack_frames(frames, batch, preprocessing);
}

}  // namespace tenon
