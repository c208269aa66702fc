// The end of a product: a warp's bands of sums are scaled, pass through the epilogue, and are stored.
#pragma once

#include "kernels/device/fragment.cuh"

namespace tenon::device {

/// `corner(band)` gives each band's Corner. With kEarlySides, the side inputs are read ahead of the main loop.
template <class Sums, int kBands, bool kEarlySides = false>
struct ProductTail {
  typename Sums::AllSides sides[kEarlySides ? kBands : 1];

  /// After `wait_for_dependencies`.
  template <class Output, class CornerOf>
  DEVICE void load_sides(const Output& problem, CornerOf corner) {
    if constexpr (kEarlySides)
#pragma unroll
      for (int band = 0; band < kBands; ++band) sides[band] = Sums::load_sides(problem, corner(band));
  }

  /// Only the first `bands` are stored.
  template <class Output, class CornerOf>
  DEVICE void store(const Output& problem, Sums (&sums)[kBands], CornerOf corner, int bands = kBands) const {
    Sums::scale(sums, problem, corner(0).batch, corner(0).column);
#pragma unroll
    for (int band = 0; band < kBands; ++band) {
      if (band >= bands) break;
      if constexpr (kEarlySides)
        sums[band].store(problem, corner(band), sides[band]);
      else
        sums[band].store(problem, corner(band));
    }
  }
};

}  // namespace tenon::device
