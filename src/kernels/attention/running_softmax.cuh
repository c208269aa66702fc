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

  float top[2] = {lowest(), lowest()};
  float total[2] = {};  ///< Over this thread's keys only.

  static DEVICE float lowest() { return -__uint_as_float(0x7F800000); }
  static DEVICE int row_of(int half) { return threadIdx.x % 32 / 4 + 8 * half; }

  /// Only the last tile can be short, so the others are free of its tests. A plain tile is whole, and its mask zero.
  template <bool kIsLast>
  static DEVICE void mask(const P& problem, Index head, Index first_query, Index first_key, Scores& scores,
                          bool is_plain = false) {
    if (is_plain) {
#pragma unroll
      for (float& score : scores) score *= P::scale();
      return;
    }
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
  }

  /// Turns masked scores into powers of their distance from the maximum, and rescales `sums` to the new maximum.
  template <int kSums>
  DEVICE void update(Scores& scores, float (&sums)[kSums]) {
    const float rate = P::kMask ? quick::kLog2E : P::scale() * quick::kLog2E;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float new_top = top[half];
#pragma unroll
      for (int i = 0; i < P::kKeys / 4; ++i) new_top = ::fmaxf(new_top, scores[i / 2 * 4 + 2 * half + i % 2]);
      new_top = ::fmaxf(new_top, __shfl_xor_sync(~0U, new_top, 1));
      new_top = ::fmaxf(new_top, __shfl_xor_sync(~0U, new_top, 2));
      const float base = new_top == lowest() ? 0 : new_top;
      const float shrink = quick::exp2((top[half] - base) * rate);
      // The fused form below keeps the rounding error of base * rate, which past 2^24 could overflow the weights. Such
      // scores are themselves further apart than the rate matters, so there a power of two stands in for it.
      const float own_rate =
          ::fabsf(base * rate) < 0x1p24F ? rate : __uint_as_float(__float_as_uint(rate) & 0xFF800000);
      top[half] = new_top, total[half] *= shrink;
#pragma unroll
      for (int i = 0; i < P::kKeys / 4; ++i) {
        float& score = scores[i / 2 * 4 + 2 * half + i % 2];
        // A mask may hold the lowest float, which must be subtracted before it is scaled.
        score = quick::exp2(P::kMask ? (score - base) * rate : score * own_rate - base * own_rate);
        total[half] += score;
      }
#pragma unroll
      for (int i = 0; i < kSums / 2; ++i) sums[i / 2 * 4 + 2 * half + i % 2] *= shrink;
    }
  }

  /// Sixteen keys' weights as the tensor cores' left operand.
  static DEVICE void round(const Scores& scores, int group, u32 (&weights)[4]) {
#pragma unroll
    for (int i = 0; i < 4; ++i)
      weights[i] = narrow_pair<typename P::Operand>(scores[8 * group + 2 * i], scores[8 * group + 2 * i + 1]);
  }

  template <int kSums>
  DEVICE void store(const P& problem, Index head, Index first_query, const float (&sums)[kSums]) const {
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
        const int column = 16 * slice + quad % 2 * 8 + quad / 2 * 4;
        if (query < problem.queries() && column < P::kColumns) finish_and_store(problem, {head, query, column}, values);
      }
      if constexpr (P::kLogSums) {
        static_assert(!P::kMask);  // Without one, `top` has not been scaled.
        const float log_sum = top[half] * P::scale() + scalar::log(all);
        if (quad == 0 && query < problem.queries())
          finish_and_store(problem, {head, query, P::kColumns}, Vec<float, 4>{{log_sum, log_sum, log_sum, log_sum}});
      }
    }
  }
};

}  // namespace tenon::device
