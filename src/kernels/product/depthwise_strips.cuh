// A depthwise convolution of stride 1 downwards whose filter is too large for depthwise.cuh to hold a tile's input. A
// thread goes down a tall strip, a line at a time, and loads the next line while it multiplies. It holds a row of sums
// for each row of the filter, and each line moves them one place on.
#pragma once

#include "kernels/product/depthwise_thread.cuh"

namespace tenon::device {

template <class P>
DEVICE void depthwise_strips(const P& problem) {
  using Thread = DepthwiseThread<P>;
  constexpr int kLast = P::kFilterHeight - 1;
  static_assert(P::kStrideY == 1);
  release_dependents();
  const Thread thread(problem);
  wait_for_dependencies();
  if (!thread.is_active) return;

  typename Thread::Sums sums[P::kFilterHeight] = {};
  typename Thread::Line next = thread.load(0);
#pragma unroll 1
  for (int line = 0; line < Thread::kHaloHeight; ++line) {
    const auto wide = Thread::widened(next);
    if (line + 1 < Thread::kHaloHeight) next = thread.load(line + 1);
#pragma unroll
    for (int tap = kLast; tap >= 0; --tap)
      if (u32(line - tap) < P::kTileHeight)
        sums[tap] = thread.plus(tap == 0 ? thread.start() : sums[greater(tap - 1, 0)], wide, tap);
    if (line >= kLast) thread.store(line - kLast, sums[kLast]);
  }
}

}  // namespace tenon::device
