// y[image, channel, row, column] = epilogue(the sampled and normalised source pixel), as ir/resample_math.h computes
// it. A thread makes every channel of kLanes adjacent pixels, and stores them as one vector for each channel, or with
// channels last as that many vectors of interleaved elements.
#pragma once

#include "ir/resample_math.h"
#include "kernels/device/common.cuh"

namespace tenon::device {

template <class P>
DEVICE void resample(const P& problem) {
  namespace math = ::tenon::resample;
  using Index = typename P::Index;
  using Result = typename P::Result;
  constexpr int kLanes = P::kLanes;
  release_dependents();
  const Index thread = thread_in_grid<P>();
  wait_for_dependencies();
  if (thread >= problem.count()) return;

  const Index height = problem.height(), threads_per_row = problem.width() / kLanes;
  const Index line = thread / threads_per_row, image = line / height;
  const int x = thread % threads_per_row * kLanes, y = line % height;
  const math::FrameDescriptor frame = reinterpret_cast<const math::FrameDescriptor*>(problem.frames())[image];

  unsigned pixels[kLanes] = {};
  if (frame.sampling == math::kResizeLinear && math::is_plain(frame)) {
#pragma unroll
    for (int lane = 0; lane < kLanes; ++lane)
      pixels[lane] = math::is_covered(frame, x + lane, y) ? math::resize_linear<true>(frame, x + lane, y) : frame.fill;
  } else {
    // Too long to unroll. The pixels shift along, since an index that varies would move them out of registers.
#pragma unroll 1
    for (int lane = 0; lane < kLanes; ++lane) {
#pragma unroll
      for (int i = 0; i + 1 < kLanes; ++i) pixels[i] = pixels[i + 1];
      pixels[kLanes - 1] = math::sample(frame, x + lane, y, height);
    }
  }

#pragma unroll
  for (int vector = 0; vector < P::kChannels; ++vector) {
    Vec<Result, kLanes> result;
#pragma unroll
    for (int lane = 0; lane < kLanes; ++lane) {
      const int element = vector * kLanes + lane;
      const float value = P::kChannelsLast
                              ? math::normalized(frame, pixels[element / P::kChannels], element % P::kChannels)
                              : math::normalized(frame, pixels[lane], vector);
      if constexpr (kSame<Result, u8>)
        result.at[lane] = math::to_byte(value);
      else
        result.at[lane] = value;
    }
    if constexpr (P::kChannelsLast)
      finish_and_store(problem, {image, y, x * P::kChannels + vector * kLanes}, result);
    else
      finish_and_store(problem, {image, vector * height + y, x}, result);
  }
}

}  // namespace tenon::device
