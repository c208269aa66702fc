// The convolution of depthwise.cuh in a group with the norm over its channels (Norm), as in ConvNeXt. A block makes all
// the channels of one tile, which pass through shared memory. Its warps then take turns at the pixels.
#pragma once

#include "kernels/device/ptx_sm75.cuh"
#include "kernels/device/team.cuh"
#include "kernels/product/depthwise.cuh"

namespace tenon::device {

/// A warp's work on one pixel. The variance is taken about the mean, so a large mean costs no accuracy.
template <class P, class Norm>
DEVICE void norm_pixel(const Norm& norm, const typename P::Out* channels, typename P::Index pixel) {
  constexpr int kCount = P::kChannels / 32;
  const auto channel = [](int i) { return (i / Norm::kLanes * 32 + int(threadIdx.x % 32)) * Norm::kLanes; };
  float values[kCount];
#pragma unroll
  for (int i = 0; i < kCount; ++i) values[i] = load_packed<Norm::kLanes>(channels + channel(i)).get(i % Norm::kLanes);
  const auto mean_of = [&](auto term) {
    Vec<float, 1> total = {};
#pragma unroll
    for (const float value : values) total.at[0] += term(value);
    Team<32, 32, true>::reduce(total, [](float a, float b) { return a + b; });
    return total.at[0] * (1.0F / P::kChannels);
  };
  const float mean = Norm::kCenter ? mean_of([](float value) { return value; }) : 0;
  const float factor =
      1 / scalar::sqrt(mean_of([&](float value) { return (value - mean) * (value - mean); }) + Norm::epsilon());
#pragma unroll
  for (int i = 0; i < kCount; i += Norm::kLanes) {
    Vec<float, Norm::kLanes> normed;
#pragma unroll
    for (int lane = 0; lane < Norm::kLanes; ++lane) normed.at[lane] = (values[i + lane] - mean) * factor;
    finish_and_store(norm, {0, pixel, channel(i)}, normed);
  }
}

template <class P>
DEVICE void normed_depthwise(const P& problem) {
  constexpr int kPixels = P::kTileHeight * P::kTileWidth, kWarps = P::kThreads / 32;
  static_assert(P::kThreads * P::kLanes == P::kChannels && P::kChannels % (32 * P::Norm::kLanes) == 0);
  auto* const tile = reinterpret_cast<typename P::Out*>(dynamic_shared());
  release_dependents();
  const DepthwiseThread<P> thread(problem);
  wait_for_dependencies();
  typename DepthwiseThread<P>::Sums sums[P::kTileHeight];
  convolve_tile(thread, sums);
#pragma unroll
  for (int row = 0; row < P::kTileHeight; ++row)
    thread.finish(row, sums[row], [&](int column, const auto& at, const auto& values) {
      store_packed(tile + (row * P::kTileWidth + column) * P::kChannels + at.column, values);
    });
  __syncthreads();  // Every channel of the tile is written.
#pragma unroll
  for (int first = 0; first < kPixels; first += kWarps) {
    const int pixel = first + threadIdx.x / 32, row = pixel / P::kTileWidth, column = pixel % P::kTileWidth;
    if (pixel < kPixels && thread.has_pixel(row, column))
      norm_pixel<P>(problem.norm(), tile + pixel * P::kChannels, thread.pixel_at(row, column));
  }
}

}  // namespace tenon::device
