// What the Resample primitive computes. The CPU backend includes this file and NVRTC compiles it into a kernel. Up to
// the normalisation all is whole numbers, so both give the same levels. A pixel travels as three levels in the low
// bytes of an unsigned, in the order in which its image stores them.
#pragma once

#include "base/frame_descriptor.h"

#ifdef __CUDACC_RTC__
#define TENON_RESAMPLE __device__ __forceinline__
#else
#define TENON_RESAMPLE inline
#endif

namespace tenon::resample {

constexpr int kOne = 1 << kFractionBits;

template <class T>
TENON_RESAMPLE const T* at_address(unsigned long long address) {
  return reinterpret_cast<const T*>(address);
}

template <class T>
TENON_RESAMPLE T within(T value, T low, T high) {
  return value < low ? low : value > high ? high : value;
}

TENON_RESAMPLE int level_of(unsigned pixel, int channel) { return static_cast<int>(pixel >> 8 * channel & 255); }

TENON_RESAMPLE unsigned load_three(unsigned long long address) {
  const auto* bytes = at_address<unsigned char>(address);
  return bytes[0] | bytes[1] << 8 | bytes[2] << 16;
}

/// Whether pixels are used just as they are stored.
TENON_RESAMPLE bool is_plain(const FrameDescriptor& frame) { return frame.format <= kBgr && frame.channels != kLuma; }

TENON_RESAMPLE unsigned rgb_from_video(int luma, int blue, int red, bool bt709) {
  // The standards' matrices for the limited range, times 2^16.
  const int base = (luma > 16 ? luma - 16 : 0) * 76309 + (1 << 15);
  const int r = base + red * (bt709 ? 117489 : 104597);
  const int g = base - blue * (bt709 ? 13975 : 25675) - red * (bt709 ? 34925 : 53279);
  const int b = base + blue * (bt709 ? 138438 : 132201);
  return within(r >> 16, 0, 255) | within(g >> 16, 0, 255) << 8 | within(b >> 16, 0, 255) << 16;
}

TENON_RESAMPLE unsigned load_pixel(const FrameDescriptor& frame, int x, int y) {
  const unsigned long long row = frame.pixels + y * frame.pitch_bytes;
  if (frame.format == kGray) return at_address<unsigned char>(row)[x] * 0x010101U;
  unsigned pixel = 0;
  if (frame.format <= kBgr) {
    pixel = load_three(row + 3LL * x);
  } else {
    const auto* chroma = at_address<unsigned char>(frame.chroma + y / 2 * frame.pitch_bytes) + (x & ~1);
    pixel =
        rgb_from_video(at_address<unsigned char>(row)[x], chroma[0] - 128, chroma[1] - 128, frame.format == kNv12Bt709);
  }
  if (frame.channels != kLuma) return pixel;
  // ITU-R 601, rounded as Pillow does.
  const int red = frame.format == kBgr ? 2 : 0;
  return 0x010101U *
         ((level_of(pixel, red) * 19595 + level_of(pixel, 1) * 38470 + level_of(pixel, 2 - red) * 7471 + 0x8000) >> 16);
}

struct Neighbours {
  unsigned left, right;
};

TENON_RESAMPLE unsigned blend(Neighbours upper, Neighbours lower, int across, int down) {
  unsigned pixel = 0;
  for (int c = 0; c < 3; ++c) {
    const int above = level_of(upper.left, c) * (kOne - across) + level_of(upper.right, c) * across;
    const int below = level_of(lower.left, c) * (kOne - across) + level_of(lower.right, c) * across;
    pixel |= (above * (kOne - down) + below * down + kOne * kOne / 2) >> 2 * kFractionBits << 8 * c;
  }
  return pixel;
}

/// From the matrix's fixed point to the weights'.
TENON_RESAMPLE long long to_fraction(long long position) {
  return (position + (1LL << (kMatrixBits - kFractionBits - 1))) >> (kMatrixBits - kFractionBits);
}

/// Between the source's column or row `first` and the next, which has the weight `fraction`.
struct Between {
  int first, fraction;
  /// One of weight zero is never read, so it need not exist, and the pipeline need not upload it.
  TENON_RESAMPLE int second() const { return first + (fraction > 0 ? 1 : 0); }
};

TENON_RESAMPLE Between between(long long position, int size) {
  const int held = within(static_cast<int>(to_fraction(position)), 0, (size - 1) * kOne);
  return {held >> kFractionBits, held & (kOne - 1)};
}

TENON_RESAMPLE Between source_column(const FrameDescriptor& frame, int x) {
  return between(frame.matrix[0] * x + frame.matrix[2], frame.width);
}

TENON_RESAMPLE Between source_row(const FrameDescriptor& frame, int y) {
  return between(frame.matrix[4] * y + frame.matrix[5], frame.height);
}

TENON_RESAMPLE unsigned resize_linear(const FrameDescriptor& frame, int x, int y) {
  const Between column = source_column(frame, x), row = source_row(frame, y);
  return blend({load_pixel(frame, column.first, row.first), load_pixel(frame, column.second(), row.first)},
               {load_pixel(frame, column.first, row.second()), load_pixel(frame, column.second(), row.second())},
               column.fraction, row.fraction);
}

/// In double precision, whose rounding settles OpenCV's ties.
TENON_RESAMPLE unsigned resize_nearest(const FrameDescriptor& frame, int x, int y) {
  return load_pixel(frame, within(static_cast<int>((x - frame.left) * frame.column_step), 0, frame.width - 1),
                    within(static_cast<int>((y - frame.top) * frame.row_step), 0, frame.height - 1));
}

TENON_RESAMPLE unsigned load_or_fill(const FrameDescriptor& frame, int x, int y) {
  return x >= 0 && x < frame.width && y >= 0 && y < frame.height ? load_pixel(frame, x, y) : frame.fill;
}

TENON_RESAMPLE unsigned warp(const FrameDescriptor& frame, int x, int y) {
  const long long* m = frame.matrix;
  constexpr long long kFar = 1 << 30;
  const auto column = static_cast<int>(within(to_fraction(m[0] * x + m[1] * y + m[2]), -kFar, kFar));
  const auto row = static_cast<int>(within(to_fraction(m[3] * x + m[4] * y + m[5]), -kFar, kFar));
  if (frame.sampling == kWarpNearest)
    return load_or_fill(frame, (column + kOne / 2) >> kFractionBits, (row + kOne / 2) >> kFractionBits);
  const int x0 = column >> kFractionBits, y0 = row >> kFractionBits;
  return blend({load_or_fill(frame, x0, y0), load_or_fill(frame, x0 + 1, y0)},
               {load_or_fill(frame, x0, y0 + 1), load_or_fill(frame, x0 + 1, y0 + 1)}, column & (kOne - 1),
               row & (kOne - 1));
}

TENON_RESAMPLE int round_sum(int sum) { return within((sum + (1 << (kWeightBits - 1))) >> kWeightBits, 0, 255); }

/// Pillow's arithmetic: along the row first, with a rounding to a byte after each of the two passes.
template <bool kPlain>
TENON_RESAMPLE unsigned filter(const FrameDescriptor& frame, int x, int y, int output_height) {
  const int* table = at_address<int>(frame.table);
  const int* rows = table + 3LL * y;
  const int* columns = table + 3LL * (output_height + x);
  const int first_row = rows[0], row_count = rows[1], first_column = columns[0], column_count = columns[1];
  const int* row_weights = table + rows[2];
  const int* column_weights = table + columns[2];
  if (row_count == 0 || column_count == 0) return frame.fill;
  int sums[3] = {0, 0, 0};
  for (int i = 0; i < row_count; ++i) {
    const auto* bytes = at_address<unsigned char>(frame.pixels + (first_row + i) * frame.pitch_bytes);
    int row_sums[3] = {0, 0, 0};
    for (int j = 0; j < column_count; ++j) {
      const unsigned pixel = kPlain ? 0 : load_pixel(frame, first_column + j, first_row + i);
      for (int c = 0; c < 3; ++c)
        row_sums[c] += column_weights[j] * (kPlain ? bytes[3 * (first_column + j) + c] : level_of(pixel, c));
    }
    for (int c = 0; c < 3; ++c) sums[c] += row_weights[i] * round_sum(row_sums[c]);
  }
  return round_sum(sums[0]) | round_sum(sums[1]) << 8 | round_sum(sums[2]) << 16;
}

TENON_RESAMPLE bool is_covered(const FrameDescriptor& frame, int x, int y) {
  return x >= frame.left && x < frame.right && y >= frame.top && y < frame.bottom;
}

TENON_RESAMPLE unsigned sample(const FrameDescriptor& frame, int x, int y, int output_height) {
  if (!is_covered(frame, x, y)) return frame.fill;
  switch (frame.sampling) {
    case kResizeLinear: return resize_linear(frame, x, y);
    case kResizeNearest: return resize_nearest(frame, x, y);
    case kWarpLinear:
    case kWarpNearest: return warp(frame, x, y);
    case kFiltered:
      return is_plain(frame) ? filter<true>(frame, x, y, output_height) : filter<false>(frame, x, y, output_height);
    default: return frame.fill;
  }
}

TENON_RESAMPLE float normalized(const FrameDescriptor& frame, unsigned pixel, int channel) {
  const int level = level_of(pixel, frame.channels == kReversed ? 2 - channel : channel);
  return static_cast<float>(level) * frame.scale[channel] + frame.shift[channel];
}

/// How a value is stored in a uint8 output: the nearest level, with NaN as 0.
TENON_RESAMPLE unsigned char to_byte(float value) {
  const float shifted = value + 0.5F;
  return static_cast<unsigned char>(shifted >= 255 ? 255 : shifted >= 0 ? shifted : 0);
}

}  // namespace tenon::resample
