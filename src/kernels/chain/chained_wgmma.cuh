// What Hopper's kernels for chained_rows.cuh share.
#pragma once

#include "kernels/chain/chained_rows.cuh"
#include "kernels/device/wgmma.cuh"

namespace tenon::device {

struct WgmmaCores {
  template <class Operand, class Sums, int kCount>
  static DEVICE void add(Sums (&sums)[1], u32 (&held)[1][kCount][4], u32 weights) {
    constexpr int kSliceBytes = sizeof(Sums::sum) / 2 * 32;
#pragma unroll
    for (auto& words : held[0]) pin(words);
    pin(sums[0].sum);
    wgmma_begin();
#pragma unroll
    for (int k = 0; k < kCount; ++k)
      wgmma_held<Operand, true>(sums[0].sum, held[0][k], core_matrices_at(weights) + k * kSliceBytes / 16);
    wgmma_close_group();
    wgmma_wait<0>();
    pin(sums[0].sum);
  }

  template <int kCount>
  static DEVICE void end_reuse(const u32 (&held)[1][kCount][4]) {
    keep_held_until_here(held[0]);
  }
};

/// Brings the ChainTerms to shared memory, where streaming inputs cannot push them out as they do from the L1 cache.
template <class P>
DEVICE void load_chain_terms(const P& problem, u32 to, u32 barrier) {
  using Terms = ChainTerms<P>;
  const Terms from = Terms::where_packed(problem);
  if constexpr (P::kHeadTermBytes > 0) load_bytes(to, from.head.first, barrier, P::kHeadTermBytes);
  if constexpr (P::kMiddleTermBytes > 0)
    load_bytes(to + Terms::kMiddle, from.middle.first, barrier, P::kMiddleTermBytes);
  if constexpr (P::kTailTermBytes > 0) load_bytes(to + Terms::kTail, from.tail.first, barrier, P::kTailTermBytes);
}

}  // namespace tenon::device
