// One thread's part in a 2-D depthwise convolution on a channels-last input: kTileHeight by kTileWidth pixels of kLanes
// channels. It keeps the weights, which are [tap, channel] in float32, in registers. Under a dilation, its pixels lie
// that far apart.
#pragma once

#include "kernels/device/common.cuh"

namespace tenon::device {

template <class P>
struct DepthwiseThread {
  using Index = typename P::Index;
  static constexpr int kHaloHeight = (P::kTileHeight - 1) * P::kStrideY + P::kFilterHeight;
  static constexpr int kHaloWidth = (P::kTileWidth - 1) * P::kStrideX + P::kFilterWidth;
  using Channels = Vec<float, P::kLanes>;
  using Sums = Vec<Channels, P::kTileWidth>;
  using Line = Vec<Packed<typename P::In, P::kLanes>, kHaloWidth>;
  using WideLine = Vec<Channels, kHaloWidth>;

  const P& problem;
  bool is_active;
  Index image, top, left, channel;
  Packed<float, P::kLanes> weights[P::kFilterHeight][P::kFilterWidth], bias, scale;

  /// It reads only constants.
  explicit DEVICE DepthwiseThread(const P& problem) : problem(problem) {
    const Index thread = block_in_order(problem) * P::kThreads + threadIdx.x;
    is_active = thread < problem.count();
    const auto corner = problem.corner(is_active ? thread : 0);
    image = corner.at[0], top = corner.at[1], left = corner.at[2], channel = corner.at[3];
#pragma unroll
    for (int tap = 0; tap < P::kFilterHeight * P::kFilterWidth; ++tap)
      weights[tap / P::kFilterWidth][tap % P::kFilterWidth] =
          load_packed<P::kLanes>(problem.weights() + tap * P::kChannels + channel);
    bias = load_packed<P::kLanes>(problem.bias() + channel);
    scale = load_packed<P::kLanes>(problem.scale() + channel);
  }

  DEVICE Sums start() const {
    Sums sums;
#pragma unroll
    for (int i = 0; i < P::kTileWidth * P::kLanes; ++i)
      sums.at[i / P::kLanes].at[i % P::kLanes] = P::kScaled ? 0 : bias.at[i % P::kLanes];
    return sums;
  }

  /// A line of the tile's input, with zeros for padding.
  DEVICE Line load(int line) const {
    const Index y = top * P::kStrideY - problem.pad_top(), x = left * P::kStrideX - problem.pad_left();
    const int down = line * P::kDilationY;
    const auto* const first = problem.x(image, y, x, channel) + down * problem.y_stride();
    Line pixels = {};
#pragma unroll
    for (int i = 0; i < kHaloWidth; ++i)
      if (u32(y + down) < u32(problem.height()) && u32(x + i * P::kDilationX) < u32(problem.width()))
        pixels.at[i] = load_packed<P::kLanes>(first + i * P::kDilationX * problem.x_stride());
    return pixels;
  }

  static DEVICE WideLine widened(const Line& line) {
    WideLine wide;
#pragma unroll
    for (int i = 0; i < kHaloWidth * P::kLanes; ++i)
      wide.at[i / P::kLanes].at[i % P::kLanes] = float_of(line.at[i / P::kLanes], i % P::kLanes);
    return wide;
  }

  /// With the products of a line and one row of the filter.
  DEVICE Sums plus(Sums sums, const WideLine& line, int filter_row) const {
#pragma unroll
    for (int tap = 0; tap < P::kFilterWidth; ++tap)
#pragma unroll
      for (int i = 0; i < P::kTileWidth * P::kLanes; ++i) {
        const int x = i % P::kTileWidth, lane = i / P::kTileWidth;
        sums.at[x].at[lane] += line.at[x * P::kStrideX + tap].at[lane] * weights[filter_row][tap].at[lane];
      }
    return sums;
  }

  DEVICE bool has_pixel(int row, int column) const {
    return top + row * P::kDilationY < problem.out_height() && left + column * P::kDilationX < problem.out_width();
  }
  /// Among all the output's.
  DEVICE Index pixel_at(int row, int column) const {
    return (image * problem.out_height() + top + row * P::kDilationY) * problem.out_width() + left +
           column * P::kDilationX;
  }

  /// Calls `use(column, at, values)` with each of a row's pixels that the output has, after the epilogue.
  template <class Use>
  DEVICE void finish(int row, Sums sums, Use use) const {
#pragma unroll
    for (int i = 0; i < P::kTileWidth; ++i) {
      Channels& sum = sums.at[i];
      if constexpr (P::kScaled)
#pragma unroll
        for (int lane = 0; lane < P::kLanes; ++lane) sum.at[lane] = ::fmaf(sum.at[lane], scale.at[lane], bias.at[lane]);
      const typename P::At at = {0, pixel_at(row, i), channel};
      if (has_pixel(row, i)) use(i, at, problem.finish(at, problem.load_sides(at), sum));
    }
  }

  DEVICE void store(int row, const Sums& sums) const {
    finish(row, sums, [&](int, const auto& at, const auto& values) { problem.store(at, values); });
  }
};

}  // namespace tenon::device
