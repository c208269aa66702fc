#include "cpu/compute.h"
#include "ir/resample_math.h"

namespace tenon::cpu {

Tensor compute(const Resample& op, const Call& call) {
  const int channels = static_cast<int>(call.shape[op.channels_last ? 3 : 1]);
  const int height = static_cast<int>(call.shape[op.channels_last ? 1 : 2]);
  const int width = static_cast<int>(call.shape[op.channels_last ? 2 : 3]);
  const resample::Operands operands{.pixels = call.inputs[0].elements<uint8_t>().data(),
                                    .pixel_bytes = call.inputs[0].count(),
                                    .windows = call.inputs[1].elements<int32_t>().data(),
                                    .weights = call.inputs[2].elements<int32_t>().data(),
                                    .weight_count = call.inputs[2].count(),
                                    .channels = call.inputs[3].elements<float>().data(),
                                    .channel_count = channels,
                                    .height = height,
                                    .width = width};
  Tensor y = Tensor::uninitialized(DType::kF32, call.shape);
  float* const elements = y.elements<float>().data();
  const int64_t plane = int64_t{height} * width;
  constexpr int64_t kTypicalPixelCost = 100;
  parallel_pieces(call.shape[0] * plane, kTypicalPixelCost, [&](int64_t first, int64_t count) {
    for (int64_t pixel = first; pixel < first + count; ++pixel) {
      const int64_t image = pixel / plane;
      const int64_t in_plane = pixel % plane;
      float values[3] = {};
      resample::compute_pixel(operands, image, static_cast<int>(in_plane / width), static_cast<int>(in_plane % width),
                              values);
      for (int c = 0; c < channels; ++c) {
        elements[op.channels_last ? pixel * channels + c : (image * channels + c) * plane + in_plane] =
            call.dtype == DType::kU8 ? static_cast<float>(resample::to_byte(values[c])) : values[c];
      }
    }
  });
  return y;
}

}  // namespace tenon::cpu
