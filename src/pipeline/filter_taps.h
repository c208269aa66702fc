#pragma once

#include <cstdint>
#include <vector>

#include "base/frame_descriptor.h"
#include "pipeline/preprocessing.h"

namespace tenon {

/// A weight of one, in the fixed point that the Resample primitive multiplies in.
constexpr int32_t kUnitWeight = 1 << resample::kWeightBits;

/// One resized pixel along one axis: the weighted sum of the source's pixels from `first` on.
struct Taps {
  int first = 0;
  std::vector<int32_t> weights;
};

/// Pixels `begin` to `begin + count` of an axis resized from `source` to `resized` pixels. Those outside the resized
/// axis have no weights. When shrinking, the filter widens to cover every source pixel. The weights equal Pillow's.
std::vector<Taps> filter_taps(Interpolation interpolation, int source, int64_t resized, int64_t begin, int count);
/// The same for `count` pixels, each `step` wide, from `start` on. Not for kNearest.
std::vector<Taps> window_taps(Interpolation interpolation, int source, double start, double step, int count);

}  // namespace tenon
