// The convolution of halo_wgmma.cuh in a group with a pool of 2 by 2 pixels (Pool), which lie in two threads. With
// kStoresConvolution that result is stored too, as for a U-Net's skip connection.
#pragma once

#include "kernels/product/halo_wgmma.cuh"

namespace tenon::device {

template <class P, class Sums>
DEVICE void pool_band(const P& problem, const Sums& sums, const PatchCorner<typename P::Index>& corner,
                      const typename Sums::AllSides& sides) {
  using Pool = typename P::Pool;
  using Result = typename Pool::Result;
  const Pool pool = problem.pool();
  Vec<Result, P::kLanes> pooled[Sums::kPieces];
#pragma unroll
  for (int i = 0; i < 2 * Sums::kPieces; ++i) {
    const int half = i % 2, piece = i / 2;
    const auto made =
        sums.template finish_piece<P::kStoresConvolution>(problem, corner, half, piece, sides.of[half][piece]);
#pragma unroll
    for (int lane = 0; lane < P::kLanes; ++lane)
      pooled[piece].at[lane] = half == 0 ? made.get(lane) : Pool::combine(pooled[piece].at[lane], made.get(lane));
  }

  // Of each two pieces, the left thread ends the first and the right one the second.
  const auto [image, y, x] = corner.upper;
  const bool is_right = x % 2 != 0, is_inside = y / 2 < pool.out_height() && x / 2 < pool.out_width();
  const auto row = (image * pool.out_height() + y / 2) * pool.out_width() + x / 2;
#pragma unroll
  for (int first = 0; first < Sums::kPieces; first += 2) {
    const int second = lesser(first + 1, Sums::kPieces - 1);
    Vec<Result, P::kLanes> total;
#pragma unroll
    for (int lane = 0; lane < P::kLanes; ++lane) {
      const Result left = pooled[first].at[lane], right = pooled[second].at[lane];
      total.at[lane] =
          Pool::combine(is_right ? right : left, Result(__shfl_xor_sync(~0U, +(is_right ? left : right), 4)));
      if constexpr (Pool::kMean) total.at[lane] /= 4;
    }
    const auto column =
        corner.column + (is_right ? Sums::column_of(second * P::kLanes) : Sums::column_of(first * P::kLanes));
    if (is_inside && (!is_right || second > first) && (!P::kRaggedColumns || column < problem.columns()))
      finish_and_store(pool, {0, row, column}, total);
  }
}

template <class P>
DEVICE void pooled_patches(const P& problem) {
  convolve_patches(problem, [&](const auto&... band) { pool_band(problem, band...); });
}

}  // namespace tenon::device
