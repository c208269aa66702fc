// A 2-D depthwise convolution on a channels-last input. A thread makes kTileHeight by kTileWidth pixels of kLanes
// channels, so that it loads and widens each input once for all the taps that use it.
#pragma once

#include "kernels/product/depthwise_thread.cuh"

namespace tenon::device {

template <class P>
DEVICE void convolve_tile(const DepthwiseThread<P>& thread, typename DepthwiseThread<P>::Sums (&sums)[P::kTileHeight]) {
  using Thread = DepthwiseThread<P>;
#pragma unroll
  for (auto& row : sums) row = thread.start();
  typename Thread::Line lines[Thread::kHaloHeight];
#pragma unroll
  for (int y = 0; y < Thread::kHaloHeight; ++y) lines[y] = thread.load(y);
#pragma unroll
  for (int y = 0; y < Thread::kHaloHeight; ++y) {
    const auto wide = Thread::widened(lines[y]);
#pragma unroll
    for (int row = 0; row < P::kTileHeight; ++row)
      if (const int tap = y - row * P::kStrideY; tap >= 0 && tap < P::kFilterHeight)
        sums[row] = thread.plus(sums[row], wide, tap);
  }
}

template <class P>
DEVICE void depthwise(const P& problem) {
  release_dependents();
  const DepthwiseThread<P> thread(problem);
  wait_for_dependencies();
  if (!thread.is_active) return;
  typename DepthwiseThread<P>::Sums sums[P::kTileHeight];
  convolve_tile(thread, sums);
#pragma unroll
  for (int row = 0; row < P::kTileHeight; ++row) thread.store(row, sums[row]);
}

}  // namespace tenon::device
