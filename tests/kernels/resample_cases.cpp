// The frames' descriptors are constants. The graphs are not optimised, which would fold them away.
#include <cstring>

#include "base/frame_descriptor.h"
#include "ir/builder.h"
#include "kernels/cases.h"

namespace tenon::testing {
namespace {

using resample::FrameDescriptor;

constexpr int kFrameHeight = 11, kWidestFrame = 13;

struct Picture {
  static constexpr int kWidth = 22, kHeight = 18;
  /// Odd, so that rows start at every place in a word.
  static constexpr int kPitch = 3 * kWidth + 1;
  static constexpr int kFirstWeight = 3 * (kFrameHeight + kWidestFrame);

  int table[kFirstWeight + 3];
  unsigned char pixels[kHeight * kPitch];

  Picture() {
    std::memcpy(pixels, random_tensor(DType::kU8, {sizeof pixels}, 1, 0, 255).data(), sizeof pixels);
    for (int* entry = table; entry < table + kFirstWeight; entry += 3)
      entry[0] = (entry - table) * 7 % (kHeight - 3), entry[1] = (entry - table) / 3 % 4, entry[2] = kFirstWeight;
    for (int i = 0; i < 3; ++i) table[kFirstWeight + i] = (3 - 2 * i) << (resample::kWeightBits - 2);
  }
};

const Picture& the_picture() {
  static const Picture picture;
  return picture;
}

std::vector<FrameDescriptor> padding_frames() {
  return {{.scale = {0.5, 1, 2}, .fill = 0x102030, .shift = {-8, 0, 0.25}},
          {.scale = {1, 2, 3}, .fill = 0x050607, .channels = resample::kReversed}};
}

std::vector<FrameDescriptor> picture_frames() {
  using namespace resample;
  const auto address = [](const void* place) { return reinterpret_cast<uintptr_t>(place); };
  constexpr long long kEighth = 1LL << (kMatrixBits - 3);
  std::vector<FrameDescriptor> frames;
  for (const Sampling sampling : {kResizeLinear, kResizeNearest, kWarpLinear, kWarpNearest, kFiltered})
    for (const Format format : {kRgb, kBgr, kGray, kNv12Bt601, kNv12Bt709})
      for (const Channels channels : {kAsStored, kReversed, kLuma})
        frames.push_back({.pixels = address(the_picture().pixels),
                          .pitch_bytes = Picture::kPitch,
                          .width = Picture::kWidth,
                          .height = Picture::kHeight,
                          .format = format,
                          .sampling = sampling,
                          .left = channels,
                          .top = format % 2,
                          .right = 12 - format % 2,
                          .bottom = kFrameHeight - channels % 2,
                          .matrix = {17 * kEighth, kEighth, -11 * kEighth, -2 * kEighth, 15 * kEighth, -kEighth},
                          .scale = {0.5, 1, 2},
                          .fill = 0x102030,
                          .shift = {-8, 0, 0.25},
                          .channels = channels,
                          .chroma = address(the_picture().pixels + 5),
                          .table = address(the_picture().table),
                          .column_step = 1.9,
                          .row_step = 1.7});
  return frames;
}

Case resample_case(bool of_picture, DType dtype, bool channels_last, int64_t channels) {
  const std::vector<FrameDescriptor> frames = of_picture ? picture_frames() : padding_frames();
  const int64_t count = std::ssize(frames), width = channels == 1 ? kWidestFrame : 12;
  Tensor words(DType::kI64, {count, resample::kDescriptorWords});
  std::memcpy(words.data(), frames.data(), words.size_bytes());
  Case made = {format("resample {} ({})", of_picture ? "a picture" : "padding", name_of(dtype))};
  Builder builder(made.graph);
  const Shape shape =
      channels_last ? Shape{count, kFrameHeight, width, channels} : Shape{count, channels, kFrameHeight, width};
  builder.output("y", builder.add(Resample{channels_last}, {builder.constant(words)}, dtype, shape));
  return made;
}

}  // namespace

std::vector<Case> resample_cases(bool of_picture) {
  return {resample_case(of_picture, DType::kF32, false, 3), resample_case(of_picture, DType::kF16, false, 1),
          resample_case(of_picture, DType::kU8, true, 3)};
}

std::span<const std::byte> host_picture() { return std::as_bytes(std::span(&the_picture(), 1)); }

}  // namespace tenon::testing
