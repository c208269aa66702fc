// A norm that is folded into the matrix product after it: norm(x) w = (x w - mean * the column's sum of w) / deviation.
// The product runs on x as it is, while each thread sums its two rows from the stages that pass through shared memory.
#pragma once

#include "kernels/device/fragment.cuh"

namespace tenon::device {

template <class P>
struct RowMoments {
  using Sums = Fragment<P, P::kTileColumns>;
  float total[2] = {}, squares[2] = {};

  /// From 16 lines of 128 bytes. Their swizzle only reorders a line; this one keeps the loads in different banks.
  DEVICE void add(const char* lines) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int half = i / 2, row = Sums::row_of(half), chunk = threadIdx.x % 4 * 2 + (i ^ row) % 2;
      const auto x = *reinterpret_cast<const Packed<typename P::Operand, 8>*>(lines + row * 128 + chunk * 16);
      float part = 0, part_of_squares = 0;
#pragma unroll
      for (int lane = 0; lane < 8; ++lane) part += x.get(lane), part_of_squares += x.get(lane) * x.get(lane);
      total[half] += part, squares[half] += part_of_squares;
    }
  }

  /// The biases alternate with the columns' sums.
  DEVICE void normalize(Sums& sums, const P& problem, typename P::Index first_column) const {
    const auto mean_of = [&](float value) {
      value += __shfl_xor_sync(~0U, value, 1);
      return (value + __shfl_xor_sync(~0U, value, 2)) * (1.0F / P::kDepth);
    };
    float mean[2], rate[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      mean[half] = P::kCenter ? mean_of(total[half]) : 0;
      rate[half] = ::rsqrtf(::fmaxf(mean_of(squares[half]) - mean[half] * mean[half], 0) + P::epsilon());
    }
#pragma unroll
    for (int element = 0; element < P::kTileColumns / 4; element += 2) {
      const auto terms = load_packed<4>(problem.bias(0) + 2 * (first_column + Sums::column_of(element)));
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        float& sum = sums.sum[Sums::register_of(i / 2, element + i % 2)];
        sum = (sum - mean[i / 2] * terms.at[i % 2 * 2 + 1]) * rate[i / 2] + terms.at[i % 2 * 2];
      }
    }
  }
};

}  // namespace tenon::device
