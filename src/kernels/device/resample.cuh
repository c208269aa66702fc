// y[image, pixel, channel] = epilogue(the filtered and normalised source pixel), as ir/resample_math.h computes it.
// The inputs are dense, and y has any layout. A thread makes every channel of one pixel.
#pragma once

#include "ir/resample_math.h"
#include "kernels/device/common.cuh"

namespace tenon::device {

template <class P>
DEVICE void resample(const P& problem) {
  using Index = typename P::Index;
  using Result = typename P::Result;
  release_dependents();
  const Index thread = thread_in_grid<P>();
  wait_for_dependencies();
  if (thread >= problem.count()) return;

  const ::tenon::resample::Operands source = problem.source();
  const Index plane = static_cast<Index>(source.height) * source.width;
  const Index image = thread / plane, pixel = thread % plane;
  float values[3] = {};
  ::tenon::resample::compute_pixel(source, image, pixel / source.width, pixel % source.width, values);
#pragma unroll
  for (int channel = 0; channel < P::kChannels; ++channel) {
    Vec<Result, 1> result;
    if constexpr (kSame<Result, u8>)
      result.at[0] = ::tenon::resample::to_byte(values[channel]);
    else
      result.at[0] = values[channel];
    finish_and_store(problem, {image, pixel, channel}, result);
  }
}

}  // namespace tenon::device
