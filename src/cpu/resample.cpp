#include <cstring>

#include "cpu/compute.h"
#include "ir/resample_math.h"

namespace tenon::cpu {

Tensor compute(const Resample& op, const Call& call) {
  const int channels = static_cast<int>(call.shape[op.channels_last ? 3 : 1]);
  const int height = static_cast<int>(call.shape[op.channels_last ? 1 : 2]);
  const int width = static_cast<int>(call.shape[op.channels_last ? 2 : 3]);
  Tensor y = Tensor::uninitialized(DType::kF32, call.shape);
  float* const elements = y.elements<float>().data();
  const int64_t plane = int64_t{height} * width;
  constexpr int64_t kTypicalPixelCost = 100;
  parallel_pieces(call.shape[0] * height, kTypicalPixelCost * width, [&](int64_t first, int64_t count) {
    for (int64_t line = first; line < first + count; ++line) {
      const int64_t image = line / height;
      const int row = static_cast<int>(line % height);
      resample::FrameDescriptor frame{};
      std::memcpy(&frame, call.inputs[0].data() + image * sizeof frame, sizeof frame);
      for (int column = 0; column < width; ++column) {
        const unsigned pixel = resample::sample(frame, column, row, height);
        const int64_t in_plane = int64_t{row} * width + column;
        for (int c = 0; c < channels; ++c) {
          const float value = resample::normalized(frame, pixel, c);
          elements[image * channels * plane + (op.channels_last ? in_plane * channels + c : c * plane + in_plane)] =
              call.dtype == DType::kU8 ? static_cast<float>(resample::to_byte(value)) : value;
        }
      }
    }
  });
  return y;
}

}  // namespace tenon::cpu
