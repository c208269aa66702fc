// What the Resample primitive is told of one image. The pipeline writes it and NVRTC compiles this file into a kernel,
// so it includes nothing. Engines hold that kernel, so the layout and the numbers are kept for good.
#pragma once

namespace tenon::resample {

enum Format : int { kRgb, kBgr, kGray, kNv12Bt601, kNv12Bt709 };

enum Sampling : int {
  kBlank,          ///< No image: all is `fill`.
  kResizeLinear,   ///< By the matrix's diagonal and offsets. The image's edges repeat.
  kResizeNearest,  ///< By the steps, from `left` and `top`.
  kWarpLinear,     ///< By the matrix. The image lies on a plane of `fill`.
  kWarpNearest,
  kFiltered,  ///< By the table.
};

enum Channels : int { kAsStored, kReversed, kLuma };

constexpr int kMatrixBits = 32;
/// Bilinear weights have as many bits as OpenCV's, and a table's as many as Pillow's.
constexpr int kFractionBits = 11;
constexpr int kWeightBits = 22;

/// Addresses are in the memory of whatever runs the primitive, and are trusted.
struct alignas(16) FrameDescriptor {
  unsigned long long pixels;
  long long pitch_bytes;
  int width, height;
  Format format;
  Sampling sampling;
  /// The output's pixels outside this box are `fill`.
  int left, top, right, bottom;
  /// From an output pixel's column and row to a source position, where whole numbers are the centres of pixels.
  long long matrix[6];
  float scale[3];
  unsigned fill;  ///< A level in each of the three low bytes.
  float shift[3];
  Channels channels;
  unsigned long long chroma;
  /// Of int32s. It starts with three for each output row and then each output column: the first source row or column,
  /// the number of taps, and where in the table their weights start.
  unsigned long long table;
  double column_step, row_step;
};

/// A descriptor travels as a row of int64s.
constexpr int kDescriptorWords = 20;
static_assert(sizeof(FrameDescriptor) == 8 * kDescriptorWords);

}  // namespace tenon::resample
