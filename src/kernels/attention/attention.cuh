// y[head, query, column] = epilogue(softmax over key of (scale * q . k + mask) times v), in any type and layout. A
// thread makes kLanes columns of one query, in one pass over the keys that rescales its sums as the maximum rises.
#pragma once

#include "kernels/device/common.cuh"

namespace tenon::device {

/// Not in the lambda that calls it: NVRTC 12.1 compiles both sides of an `if constexpr` in a generic one.
template <class P>
DEVICE typename P::Result mask_at(const P& problem, const typename P::At& at, typename P::Index key) {
  if constexpr (P::kMask) return problem.load_mask(at.batch, at.row, key).get(0);
  return 0;
}

template <class P>
DEVICE void attention(const P& problem) {
  using Index = typename P::Index;
  using T = typename P::Result;
  release_dependents();
  const Index thread = thread_in_grid<P>();
  wait_for_dependencies();
  if (thread >= problem.count()) return;

  const typename P::At at = problem.position(thread);
  const bool is_log_sum = P::kLogSums && at.column >= problem.columns();
  const T nothing = -__uint_as_float(0x7F800000);
  T top = nothing, total = 0;
  Vec<T, P::kLanes> sum = {};
  const auto attend = [&](Index first, Index end, auto load_k, auto load_v) {
    for (Index key = first; key < end; ++key) {
      T score = 0;
#pragma unroll 4
      for (Index i = 0; i < problem.depth(); ++i)
        score += problem.load_q(at.batch, at.row, i).get(0) * load_k(key - first, i).get(0);
      score *= P::scale();
      score += mask_at(problem, at, key);
      if (score == nothing) continue;
      const T new_top = scalar::max(top, score), shrink = scalar::exp(top - new_top),
              weight = scalar::exp(score - new_top);
      const auto v = load_v(key - first, is_log_sum ? 0 : at.column);
#pragma unroll
      for (int lane = 0; lane < P::kLanes; ++lane) sum.at[lane] = sum.at[lane] * shrink + weight * v.get(lane);
      total = total * shrink + weight, top = new_top;
    }
  };
  if constexpr (P::kPast)
    attend(
        0, problem.past_keys(), [&](Index key, Index i) { return problem.load_past_k(at.batch, key, i); },
        [&](Index key, Index i) { return problem.load_past_v(at.batch, key, i); });
  attend(
      problem.past_keys(), problem.keys(), [&](Index key, Index i) { return problem.load_k(at.batch, key, i); },
      [&](Index key, Index i) { return problem.load_v(at.batch, key, i); });
  const bool zero = total == 0 && (P::kZeroMaskedRows || problem.keys() == 0);
#pragma unroll
  for (T& value : sum.at) value = is_log_sum ? top + scalar::log(total) : zero ? 0 : value / total;
  finish_and_store(problem, at, sum);
}

}  // namespace tenon::device
