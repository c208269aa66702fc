// The zeros between merged groups turn one group's infinity or NaN into NaN for the others, so such sums are made
// again.
#pragma once

#include "kernels/device/fragment.cuh"

namespace tenon::device {

template <class Index>
struct OutputPixel {
  Index image;
  int y, x;
};

/// A warp's sums of one merged group, whose channels start at `first`. `pixel(band, half)` gives the OutputPixel of
/// each of a thread's rows, and `weight(row, tap, k)` an element of the tensor cores' B operand.
template <class P, int kColumns, class Pixel, class Weight>
DEVICE void keep_groups_apart(const P& problem, Fragment<P, kColumns> (&sums)[P::kBands], typename P::Index first,
                              Pixel pixel, Weight weight) {
  using Sums = Fragment<P, kColumns>;
  constexpr int kSums = kColumns / 2, kTaps = P::kFilterHeight * P::kFilterWidth;
  // A NaN reaches every column of its pixel, so one column tells.
  float total = 0;
#pragma unroll
  for (const Sums& band : sums) total += band.sum[Sums::register_of(0, 0)] + band.sum[Sums::register_of(1, 0)];
  if (total - total == 0) return;

  const auto sum_of_own_group = [&](auto at, int element) {
    const int own = Sums::column_of(element) / P::kGroupWidth * P::kGroupWidth;
    float sum = 0;
    if (first + own >= problem.columns()) return sum;
    if constexpr (P::kBias && !P::kScaled) sum = problem.bias(0)[first + Sums::column_of(element)];
#pragma unroll 1
    for (int i = 0; i < kTaps * P::kGroupWidth; ++i) {
      const int tap = i / P::kGroupWidth, k = own + i % P::kGroupWidth;
      const u32 y = at.y * P::kStrideY - problem.pad_top() + tap / P::kFilterWidth * P::kDilationY;
      const u32 x = at.x * P::kStrideX - problem.pad_left() + tap % P::kFilterWidth * P::kDilationX;
      if (y < u32(problem.height()) && x < u32(problem.width()))
        sum += widen(problem.a()[problem.offset(at.image, y, x) + first + k]) *
               widen(weight(element / 2 * 8 + threadIdx.x % 4 * 2 + element % 2, tap, k));
    }
    return sum;
  };
#pragma unroll 1
  for (int i = 0; i < P::kBands * kSums; ++i) {
    const float sum = sum_of_own_group(pixel(i / kSums, i / 2 % 2), i % kSums / 4 * 2 + i % 2);
#pragma unroll
    for (int j = 0; j < P::kBands * kSums; ++j)
      if (j == i) sums[j / kSums].sum[j % kSums] = sum;
  }
}

}  // namespace tenon::device
