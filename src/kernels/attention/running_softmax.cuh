// What the flash attention kernels share: the softmax of a warp's 16 queries, whose maximum and sum are updated tile by
// tile of keys. Scores and sums lie in registers as the tensor cores leave them.
#pragma once

#include "kernels/device/common.cuh"

namespace tenon::device {

/// A thread has two rows.
template <class P>
struct RunningSoftmax {
  using Index = typename P::Index;
  using Scores = float[P::kKeys / 2];

  static constexpr float kSlack = 8 / quick::kLog2E;  // Weights stay within 256.

  bool is_first = true;
  float top[2] = {lowest(), lowest()};
  float total[2] = {};  ///< Over this thread's keys only.

  static DEVICE float lowest() { return -__uint_as_float(0x7F800000); }
  static DEVICE int row_of(int half) { return threadIdx.x % 32 / 4 + 8 * half; }

  /// Only the last tile can be short, so the others are free of its tests. A plain tile is whole, and its mask zero.
  /// Gives what the scores must still be multiplied by.
  template <bool kIsLast>
  static DEVICE float mask(const P& problem, Index head, Index first_query, Index first_key, Scores& scores,
                           bool is_plain = false) {
    if (is_plain) return P::scale();
    const int keys = problem.keys() - first_key;
#pragma unroll
    for (int i = 0; i < P::kKeys / 2; i += P::kMaskLanes) {
      const int key = i / 4 * 8 + threadIdx.x % 4 * 2 + i % 2;
      if constexpr (P::kMask) {
        const Index query = lesser(first_query + row_of(i / 2 % 2), problem.queries() - 1);
        const auto mask =
            problem.load_mask(head, query, first_key + (kIsLast ? lesser(key, keys - P::kMaskLanes) : key));
#pragma unroll
        for (int j = 0; j < P::kMaskLanes; ++j) scores[i + j] = scores[i + j] * P::scale() + mask.get(j);
      }
#pragma unroll
      for (int j = 0; j < P::kMaskLanes; ++j)
        if (kIsLast && key + j >= keys) scores[i + j] = lowest();
    }
    return P::kMask ? 1 : P::scale();
  }

  static DEVICE float of_row(const Scores& scores, int half, int i) { return scores[i / 2 * 4 + 2 * half + i % 2]; }

  /// Whether any of the warp's rows may pass `top` by more than the slack. As integers, three floats that are not
  /// negative compare in one instruction on Hopper, and the others count as zero.
  DEVICE bool may_rise(const Scores& scores, float factor) const {
    bool rises = false;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      int largest = 0;
#pragma unroll
      for (int i = 0; i < P::kKeys / 4; ++i) largest = greater(largest, int(__float_as_uint(of_row(scores, half, i))));
      rises |= rounded_product(__int_as_float(largest), factor) > top[half] + kSlack;
    }
    return __any_sync(~0U, rises);
  }

  /// Gives what the row's earlier sums must be multiplied by.
  DEVICE float follow_maximum(const Scores& scores, float factor, int half) {
    float pair[2] = {lowest(), lowest()};
#pragma unroll
    for (int i = 0; i < P::kKeys / 4; ++i) pair[i % 2] = ::fmaxf(pair[i % 2], of_row(scores, half, i));
    float largest = ::fmaxf(pair[0], pair[1]);
    largest = ::fmaxf(largest, __shfl_xor_sync(~0U, largest, 1));
    largest = rounded_product(::fmaxf(largest, __shfl_xor_sync(~0U, largest, 2)), factor);
    const bool rises = largest > top[half] + kSlack;
    const float shrink = rises ? quick::exp2((top[half] - largest) * quick::kLog2E) : 1;
    top[half] = rises ? largest : top[half], total[half] *= shrink;
    return shrink;
  }

  /// Turns `factor` times the masked scores into powers of their distance from `top`, and gives what each row's earlier
  /// sums must be multiplied by. `top` follows the maximum only when that is well above it, so mostly by 1.
  DEVICE Vec<float, 2> weigh(Scores& scores, float factor) {
    Vec<float, 2> shrinks = {{1, 1}};
    if (is_first || may_rise(scores, factor))
      shrinks = {{follow_maximum(scores, factor, 0), follow_maximum(scores, factor, 1)}};
    is_first = false;
    float offsets[2] = {top[0] == lowest() ? 0 : top[0], top[1] == lowest() ? 0 : top[1]};
    // One multiply-add for each score would keep the rounding error of the offset, which for a huge one, such as a
    // mask's lowest float, could overflow the weights.
    if (::fmaxf(::fabsf(offsets[0]), ::fabsf(offsets[1])) > 0x1p12F) {
#pragma unroll
      for (int i = 0; i < P::kKeys / 2; ++i) scores[i] = rounded_product(scores[i], factor) - offsets[i / 2 % 2];
      factor = 1, offsets[0] = offsets[1] = 0;
    }
#pragma unroll
    for (int i = 0; i < P::kKeys / 2; ++i) {
      const int half = i / 2 % 2;
      scores[i] = quick::exp2(::fmaf(scores[i], factor * quick::kLog2E, offsets[half] * -quick::kLog2E));
      total[half] += scores[i];
    }
    return shrinks;
  }

  template <int kSums>
  static DEVICE void rescale(float (&sums)[kSums], const Vec<float, 2>& shrinks) {
    if (!__any_sync(~0U, shrinks.at[0] != 1 || shrinks.at[1] != 1)) return;
#pragma unroll
    for (int i = 0; i < divide_up(P::kColumns, 16) * 8; ++i) sums[i] *= shrinks.at[i / 2 % 2];
  }

  template <int kSums>
  DEVICE void update(Scores& scores, float factor, float (&sums)[kSums]) {
    rescale(sums, weigh(scores, factor));
  }

  /// Sixteen keys' weights as the tensor cores' left operand.
  static DEVICE void round(const Scores& scores, int group, u32 (&weights)[4]) {
#pragma unroll
    for (int i = 0; i < 4; ++i)
      weights[i] = narrow_pair<typename P::Operand>(scores[8 * group + 2 * i], scores[8 * group + 2 * i + 1]);
  }

  template <int kSums>
  DEVICE void store(const P& problem, Index head, Index first_query, const float (&sums)[kSums],
                    int first_column = 0) const {
    const int quad = threadIdx.x % 4;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float all = total[half];
      all += __shfl_xor_sync(~0U, all, 1);
      all += __shfl_xor_sync(~0U, all, 2);
      const float share = P::kZeroMaskedRows && all == 0 ? 0 : quick::reciprocal(all);
      const Index query = first_query + row_of(half);
#pragma unroll
      for (int slice = 0; slice < divide_up(P::kColumns, 16); ++slice) {
        // Neighbours swap halves, so that each has four adjacent columns and a row's stores fill a sector.
        Vec<float, 4> values;
#pragma unroll
        for (int i = 0; i < 2; ++i) {
          const float low = sums[8 * slice + 2 * half + i] * share, high = sums[8 * slice + 4 + 2 * half + i] * share;
          const float other = __shfl_xor_sync(~0U, quad % 2 == 0 ? high : low, 1);
          values.at[i] = quad % 2 == 0 ? low : other, values.at[i + 2] = quad % 2 == 0 ? other : high;
        }
#pragma unroll
        for (int first = 0; first < 4; first += P::kLanes) {
          Vec<float, P::kLanes> piece;
#pragma unroll
          for (int lane = 0; lane < P::kLanes; ++lane) piece.at[lane] = values.at[first + lane];
          const int column = first_column + 16 * slice + quad % 2 * 8 + quad / 2 * 4 + first;
          if (query < problem.queries() && column < problem.columns())
            finish_and_store(problem, {head, query, column}, piece);
        }
      }
      if constexpr (P::kLogSums) {
        const float log_sum = top[half] + scalar::log(all);
        if (quad == 0 && query < problem.queries())
          finish_and_store(problem, {head, query, P::kColumns}, Vec<float, 4>{{log_sum, log_sum, log_sum, log_sum}});
      }
    }
  }
};

}  // namespace tenon::device
