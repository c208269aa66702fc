// What the Resample primitive computes. The CPU backend includes this file and NVRTC compiles it into a kernel, so it
// includes nothing. The arithmetic is Pillow's for 8-bit images: fixed-point weights, along the row first, and a
// rounding to a byte after each of the two passes. No table, however wrong, makes it read out of bounds.
#pragma once

#ifdef __CUDACC_RTC__
#define TENON_RESAMPLE __device__ __forceinline__
#else
#define TENON_RESAMPLE inline
#endif

namespace tenon::resample {

constexpr int kWeightBits = 22;

/// The primitive's inputs, as ops.h describes them, and its output's sizes.
struct Operands {
  const unsigned char* pixels;
  long long pixel_bytes;
  const int* windows;
  const int* weights;
  long long weight_count;
  const float* channels;
  int channel_count;
  int height;
  int width;
};

/// The taps of one output row or column.
struct Window {
  long long start_bytes;
  long long step_bytes;
  int count;
  long long first_weight;
};

TENON_RESAMPLE Window load_window(const Operands& operands, long long index) {
  const int* fields = operands.windows + 4 * index;
  return {fields[0], fields[1], fields[2], fields[3]};
}

TENON_RESAMPLE bool is_usable(const Operands& operands, const Window& window) {
  return window.start_bytes >= 0 && window.step_bytes >= 0 && window.count > 0 && window.first_weight >= 0 &&
         window.first_weight + window.count <= operands.weight_count;
}

TENON_RESAMPLE long long last_byte(const Window& window) {
  return window.start_bytes + (window.count - 1) * window.step_bytes;
}

/// Sums are unsigned only so that they wrap.
TENON_RESAMPLE unsigned round_sum(unsigned sum) {
  const int level = static_cast<int>(sum + (1U << (kWeightBits - 1))) >> kWeightBits;
  return level < 0 ? 0 : level > 255 ? 255 : level;
}

/// All channels of one output pixel. Entries of `values` past the channel count are not written.
TENON_RESAMPLE void compute_pixel(const Operands& operands, long long image, int y, int x, float (&values)[3]) {
  const long long first_window = image * (operands.height + operands.width);
  const Window rows = load_window(operands, first_window + y);
  const Window columns = load_window(operands, first_window + operands.height + x);
  unsigned sums[3] = {0, 0, 0};
  if (is_usable(operands, rows) && is_usable(operands, columns) &&
      last_byte(rows) + last_byte(columns) + 3 <= operands.pixel_bytes) {
    for (int i = 0; i < rows.count; ++i) {
      const unsigned char* row = operands.pixels + rows.start_bytes + i * rows.step_bytes + columns.start_bytes;
      unsigned row_sums[3] = {0, 0, 0};
      for (int j = 0; j < columns.count; ++j) {
        const unsigned weight = operands.weights[columns.first_weight + j];
        for (int c = 0; c < 3; ++c) row_sums[c] += weight * row[j * columns.step_bytes + c];
      }
      const unsigned weight = operands.weights[rows.first_weight + i];
      for (int c = 0; c < 3; ++c) sums[c] += weight * round_sum(row_sums[c]);
    }
  }
  for (int c = 0; c < 3 && c < operands.channel_count; ++c) {
    const float* channel = operands.channels + 3 * c;
    const unsigned sum = channel[0] < 1 ? sums[0] : channel[0] < 2 ? sums[1] : sums[2];
    values[c] = static_cast<float>(round_sum(sum)) * channel[1] + channel[2];
  }
}

/// How a value is stored in a uint8 output: the nearest level, with NaN as 0.
TENON_RESAMPLE unsigned char to_byte(float value) {
  const float shifted = value + 0.5F;
  return static_cast<unsigned char>(shifted >= 255 ? 255 : shifted >= 0 ? shifted : 0);
}

}  // namespace tenon::resample
