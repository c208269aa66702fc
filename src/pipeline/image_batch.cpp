#include "pipeline/image_batch.h"

#include <algorithm>
#include <cmath>
#include <variant>

#include "base/error.h"
#include "base/parallel.h"
#include "pipeline/filter_taps.h"

namespace tenon {
namespace {

/// A batch closes once it holds this much, so that one more image always fits.
constexpr int64_t kFullBatchBytes = int64_t{512} << 20;
static_assert(kFullBatchBytes + 3 * kMaxImagePixels <= kMaxBatchElements);

/// The resized length of one side. The longer side is truncated, as in torchvision and Hugging Face.
int64_t resized_side(const Resize& resize, int wanted, int side, int other_side) {
  return resize.shorter_side ? int64_t{wanted} * side / std::min(side, other_side) : wanted;
}

int64_t crop_start(int64_t resized, int crop, CropRounding rounding) {
  const double margin = static_cast<double>(resized - crop) / 2;
  if (rounding == CropRounding::kDown) return static_cast<int64_t>(std::floor(margin));
  // torchvision pads a short image with the smaller half first.
  return static_cast<int64_t>(margin < 0 ? std::ceil(margin) : std::nearbyint(margin));
}

Tensor channel_table(const Preprocessing& preprocessing) {
  Tensor table(DType::kF32, {preprocessing.channels(), 3});
  float* next = table.elements<float>().data();
  for (int channel = 0; channel < preprocessing.channels(); ++channel) {
    *next++ = static_cast<float>(preprocessing.channel_order == ChannelOrder::kBgr ? 2 - channel : channel);
    *next++ = static_cast<float>(preprocessing.scale / preprocessing.deviation[channel]);
    *next++ = static_cast<float>(-preprocessing.mean[channel] / preprocessing.deviation[channel]);
  }
  return table;
}

std::variant<Image, Error> try_to_read(const std::string& path, ChannelOrder order) {
  try {
    Image image = read_image(path);
    if (order == ChannelOrder::kGray) make_gray(image);
    return image;
  } catch (const Error& error) {
    return error;
  } catch (const std::bad_alloc&) {
    return Error(ErrorCode::kOutOfMemory,
                 format("not enough memory for the image {}. Scale it down first.", quote(path)));
  }
}

}  // namespace

TensorMap pack_images(std::span<const Image> images, int64_t batch, const Preprocessing& preprocessing) {
  check(preprocessing);
  int64_t pixel_bytes = 0;
  for (const Image& image : images) pixel_bytes += std::ssize(image.pixels);
  TENON_ASSERT(!images.empty() && std::ssize(images) <= batch && pixel_bytes <= kMaxBatchElements);

  const ImageSize crop = preprocessing.crop;
  Tensor pixels = Tensor::uninitialized(DType::kU8, {pixel_bytes});
  Tensor windows(DType::kI32, {batch, crop.height + crop.width, 4});
  int32_t* window = windows.elements<int32_t>().data();
  std::vector<int32_t> weights;
  const auto add_axis = [&](int side, int64_t resized, int count, int start_bytes, int step_bytes) {
    const int64_t begin = crop_start(resized, count, preprocessing.crop_rounding);
    for (const Taps& taps : filter_taps(preprocessing.interpolation, side, resized, begin, count)) {
      *window++ = start_bytes + taps.first * step_bytes;
      *window++ = step_bytes;
      *window++ = static_cast<int32_t>(taps.weights.size());
      *window++ = static_cast<int32_t>(weights.size());
      weights.insert(weights.end(), taps.weights.begin(), taps.weights.end());
    }
  };
  int offset = 0;
  const Resize& resize = preprocessing.resize;
  for (const Image& image : images) {
    add_axis(image.height, resized_side(resize, resize.size.height, image.height, image.width), crop.height, offset,
             3 * image.width);
    add_axis(image.width, resized_side(resize, resize.size.width, image.width, image.height), crop.width, 0, 3);
    std::ranges::copy(image.pixels, pixels.elements<uint8_t>().data() + offset);
    offset += static_cast<int>(image.pixels.size());
  }
  Tensor weight_tensor = Tensor::uninitialized(DType::kI32, {std::ssize(weights)});
  std::ranges::copy(weights, weight_tensor.elements<int32_t>().data());
  return {{kPixelsInput, pixels},
          {kWindowsInput, windows},
          {kWeightsInput, weight_tensor},
          {kChannelsInput, channel_table(preprocessing)}};
}

void read_image_batches(std::span<const std::string> paths, int64_t batch, ChannelOrder order,
                        const ImageReceiver& receiver) {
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
    parallel_for(std::ssize(decoded), [&](int64_t i) { decoded[i] = try_to_read(paths[i], order); });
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
