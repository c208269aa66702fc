// Weights with two zeros in every four, and the sums that they leave.
//
// Only the tensor cores' left operand can be 2:4, so the product is turned: the weights are on the left, and a
// thread's sums run down the output's rows. For each 128 bytes of depth, a tile's weights are one block of kBBytes:
// kTileColumns lines of the 64 bytes that are kept, swizzled, then for each 16 lines the words that tell a warp's lanes
// their places. The lines are ordered so that a thread holds 2 * kBands adjacent columns.
#pragma once

#include "kernels/device/common.cuh"

namespace tenon::device {

/// One warp's share: 16 * kBands columns by kRows rows. Four warps in a row share 64 * kBands lines of weights.
template <class P, int kRows>
struct TwoFourFragment {
  using Index = typename P::Index;
  using Sum = SumOf<typename P::Operand>;
  static constexpr int kRun = 2 * P::kBands;
  /// A product of 16-bit operands takes its places from two lanes of each four, so one word serves two.
  static constexpr int kWords = sizeof(typename P::Operand) == 1 ? 2 : 1;
  using Places = Packed<u32, kWords>;

  Sum sum[P::kBands][kRows / 2] = {};

  static DEVICE int first_line(int warp, int band) { return (warp / 4 * P::kBands + band) * 64 + warp % 4 * 16; }
  static DEVICE Places load_places(const char* block, int warp, int band) {
    return reinterpret_cast<const Places*>(block + P::kTileColumns * 64)[first_line(warp, band) * 2 + threadIdx.x % 32];
  }

  DEVICE void store(const P& problem, const typename P::At& tile, int warp) const {
    constexpr int kTogether = 4, kTerms = P::kScaled ? 2 : 1;
    const Index first_row = tile.row + threadIdx.x % 4 * 2;
#pragma unroll
    for (int piece = 0; piece < kRun; piece += P::kLanes) {
      const Index column = tile.column + warp * 16 * P::kBands + threadIdx.x % 32 / 4 * kRun + piece;
      if (P::kRaggedColumns && column >= problem.columns()) break;
      Packed<float, kTerms * P::kLanes> terms = {};
      if constexpr (P::kBias) terms = load_packed<kTerms * P::kLanes>(problem.bias(tile.batch) + kTerms * column);
      const auto row_of = [&](int i) { return first_row + i / 2 * 8 + i % 2; };
      const auto position = [&](int i) {
        return typename P::At{tile.batch, P::kRaggedRows ? lesser(row_of(i), problem.rows() - 1) : row_of(i), column};
      };
#pragma unroll
      for (int first = 0; first < kRows / 4; first += kTogether) {
        typename P::Sides sides[kTogether];
#pragma unroll
        for (int i = 0; i < kTogether; ++i) sides[i] = problem.load_sides(position(first + i));
#pragma unroll
        for (int i = first; i < first + kTogether; ++i) {
          Vec<float, P::kLanes> values;
#pragma unroll
          for (int lane = 0; lane < P::kLanes; ++lane) {
            const float total = sum[(piece + lane) / 2][i / 2 * 4 + (piece + lane) % 2 * 2 + i % 2];
            values.at[lane] =
                ::fmaf(total, P::kScaled ? terms.at[kTerms * lane + kTerms - 1] : 1, terms.at[kTerms * lane]);
          }
          const bool real = !P::kRaggedRows || row_of(i) < problem.rows();
          const auto finished = problem.finish(position(i), sides[i - first], values, real);
          if (real) problem.store(position(i), finished);
        }
      }
    }
  }
};

}  // namespace tenon::device
