#include "pipeline/image_batch.h"

#include <algorithm>
#include <variant>

#include "base/error.h"
#include "base/parallel.h"

namespace tenon {
namespace {

/// A batch closes once it holds this much.
constexpr int64_t kFullBatchBytes = int64_t{512} << 20;

std::variant<Image, Error> try_to_read(const std::string& path) {
  try {
    return read_image(path);
  } catch (const Error& error) {
    return error;
  } catch (const std::bad_alloc&) {
    return Error(ErrorCode::kOutOfMemory,
                 format("not enough memory for the image {}. Scale it down first.", quote(path)));
  }
}

}  // namespace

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

void read_image_batches(std::span<const std::string> paths, int64_t batch, const ImageReceiver& receiver) {
  std::vector<std::string> names;
  std::vector<Image> images;
  int64_t held_bytes = 0;
  const auto hand_on = [&] {
    if (!images.empty()) receiver.batch(names, images);
    names.clear();
    images.clear();
    held_bytes = 0;
  };
  while (!paths.empty()) {
    std::vector<std::variant<Image, Error>> decoded(std::min<size_t>(paths.size(), thread_count()));
    parallel_for(std::ssize(decoded), [&](int64_t i) { decoded[i] = try_to_read(paths[i]); });
    for (size_t i = 0; i < decoded.size(); ++i) {
      if (const auto* error = std::get_if<Error>(&decoded[i])) {
        receiver.failure(*error);
        continue;
      }
      names.push_back(paths[i]);
      images.push_back(std::get<Image>(std::move(decoded[i])));
      held_bytes += std::ssize(images.back().pixels);
      if (std::ssize(images) == batch || held_bytes >= kFullBatchBytes) hand_on();
    }
    paths = paths.subspan(decoded.size());
  }
  hand_on();
}

}  // namespace tenon
