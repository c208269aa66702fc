// A 2-D depthwise convolution on a channels-last input. A thread makes kTileHeight by kTileWidth pixels of kLanes
// channels, so that it loads and widens each input once for all the taps that use it, and keeps the weights, which are
// [tap, channel] in float32, in registers. Under a dilation, its pixels lie that far apart.
#pragma once

#include "kernels/device/common.cuh"

namespace tenon::device {

template <class P>
DEVICE void depthwise(const P& problem) {
  using Index = typename P::Index;
  constexpr int kHaloHeight = (P::kTileHeight - 1) * P::kStrideY + P::kFilterHeight;
  constexpr int kHaloWidth = (P::kTileWidth - 1) * P::kStrideX + P::kFilterWidth;

  release_dependents();
  const Index thread = block_in_order(problem) * P::kThreads + threadIdx.x;
  const bool active = thread < problem.count();
  const auto [image, top, left, channel] = problem.corner(active ? thread : 0).at;
  Packed<float, P::kLanes> weights[P::kFilterHeight][P::kFilterWidth];
#pragma unroll
  for (int tap = 0; tap < P::kFilterHeight * P::kFilterWidth; ++tap)
    weights[tap / P::kFilterWidth][tap % P::kFilterWidth] =
        load_packed<P::kLanes>(problem.weights() + tap * P::kChannels + channel);
  const auto bias = load_packed<P::kLanes>(problem.bias() + channel);
  const auto scale = load_packed<P::kLanes>(problem.scale() + channel);
  Vec<float, P::kLanes> sums[P::kTileHeight][P::kTileWidth];
#pragma unroll
  for (int i = 0; i < P::kTileHeight * P::kTileWidth * P::kLanes; ++i)
    sums[i / P::kLanes / P::kTileWidth][i / P::kLanes % P::kTileWidth].at[i % P::kLanes] =
        P::kScaled ? 0 : bias.at[i % P::kLanes];
  wait_for_dependencies();
  if (!active) return;

  const Index y0 = top * P::kStrideY - problem.pad_top(), x0 = left * P::kStrideX - problem.pad_left();
  const auto* const origin = problem.x(image, y0, x0, channel);
  Packed<typename P::In, P::kLanes> halo[kHaloHeight][kHaloWidth];
#pragma unroll
  for (int y = 0; y < kHaloHeight; ++y)
#pragma unroll
    for (int x = 0; x < kHaloWidth; ++x) {
      halo[y][x] = {};
      const int down = y * P::kDilationY, across = x * P::kDilationX;
      if (u32(y0 + down) < u32(problem.height()) && u32(x0 + across) < u32(problem.width()))
        halo[y][x] = load_packed<P::kLanes>(origin + down * problem.y_stride() + across * problem.x_stride());
    }

#pragma unroll
  for (int y = 0; y < kHaloHeight; ++y)
#pragma unroll
    for (int x = 0; x < kHaloWidth; ++x)
#pragma unroll
      for (int i = 0; i < P::kTileHeight * P::kTileWidth; ++i) {
        const int tap_y = y - i / P::kTileWidth * P::kStrideY, tap_x = x - i % P::kTileWidth * P::kStrideX;
        if (tap_y < 0 || tap_y >= P::kFilterHeight || tap_x < 0 || tap_x >= P::kFilterWidth) continue;
#pragma unroll
        for (int lane = 0; lane < P::kLanes; ++lane)
          sums[i / P::kTileWidth][i % P::kTileWidth].at[lane] +=
              float_of(halo[y][x], lane) * weights[tap_y][tap_x].at[lane];
      }

#pragma unroll
  for (int i = 0; i < P::kTileHeight * P::kTileWidth; ++i) {
    const Index y = top + i / P::kTileWidth * P::kDilationY, x = left + i % P::kTileWidth * P::kDilationX;
    Vec<float, P::kLanes>& sum = sums[i / P::kTileWidth][i % P::kTileWidth];
    if constexpr (P::kScaled)
#pragma unroll
      for (int lane = 0; lane < P::kLanes; ++lane) sum.at[lane] = ::fmaf(sum.at[lane], scale.at[lane], bias.at[lane]);
    if (y < problem.out_height() && x < problem.out_width())
      finish_and_store(problem, {0, (image * problem.out_height() + y) * problem.out_width() + x, channel}, sum);
  }
}

}  // namespace tenon::device
