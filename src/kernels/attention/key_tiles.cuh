// Which queries a block of flash attention takes, and which tiles of keys their mask leaves to it.
#pragma once

#include "kernels/device/common.cuh"

namespace tenon::device {

template <class P, int kQueries>
struct QueryBlock {
  using Index = typename P::Index;
  Index head, first_query;

  /// The one numbered `index`, of `count`.
  DEVICE QueryBlock(const P& problem, Index index, Index count) {
    const Index per_head = divide_up(problem.queries(), kQueries);
    if constexpr (P::kSpans) {
      // Under a causal mask the last queries take longest, so they start first, for as many heads as share the L2
      // cache.
      constexpr int kHeadsTogether = 16;
      const Index first_head = index / per_head / kHeadsTogether * kHeadsTogether;
      const Index heads = lesser<Index>(kHeadsTogether, count / per_head - first_head);
      const Index place = index - first_head * per_head;
      head = first_head + place % heads, first_query = (per_head - 1 - place / heads) * kQueries;
    } else {
      const Index block = problem.in_order(index, count);
      head = block / per_head, first_query = block % per_head * kQueries;
    }
  }
};

/// Every warp of the block works out the same, after `wait_for_dependencies`.
template <class P>
struct KeyTiles {
  using Index = typename P::Index;
  int first = 0, count;
  int plain_first = 0, plain_end = 0;  ///< The keys for which the mask is zero in all the block's rows.

  template <int kQueries>
  DEVICE KeyTiles(const P& problem, const QueryBlock<P, kQueries>& block) : count(divide_up(problem.keys(), P::kKeys)) {
    if constexpr (P::kSpans) follow_spans(problem, block);
    if constexpr (P::kScansMask) scan_mask(problem, block.head);
  }

  DEVICE Index key_of(int tile) const { return Index(first + tile) * P::kKeys; }
  DEVICE bool is_plain(int tile) const {
    return (P::kSpans || P::kScansMask) && key_of(tile) >= plain_first && key_of(tile) + P::kKeys <= plain_end;
  }

 private:
  static DEVICE int least_in_warp(int own) {
#if __CUDA_ARCH__ == 900
    // The compiler then knows that the warp agrees on its tiles, and keeps wgmma's descriptors in uniform registers.
    return __reduce_min_sync(~0U, own);
#else
#pragma unroll
    for (int distance = 1; distance < 32; distance *= 2) own = lesser(own, __shfl_xor_sync(~0U, own, distance));
    return own;
#endif
  }

  DEVICE void take_keys(int from, int end) { first = from / P::kKeys, count = divide_up(end, P::kKeys) - first; }

  template <int kQueries>
  DEVICE void follow_spans(const P& problem, const QueryBlock<P, kQueries>& block) {
    // As least values: the first key, minus the end, minus the first plain key, and the end of those.
    int least[4] = {0x7FFFFFFF, 0, 0, 0x7FFFFFFF};
#pragma unroll
    for (int row = 0; row < kQueries; row += 32) {
      const Index query =
          lesser<Index>(block.first_query + lesser<int>(row + threadIdx.x % 32, kQueries - 1), problem.queries() - 1);
      const auto span = [&](int column) { return problem.load_span(block.head, query, column).get(0); };
      const int own[4] = {span(0), -span(1), -span(0), span(2) != 0 ? span(1) : 0};
#pragma unroll
      for (int i = 0; i < 4; ++i) least[i] = lesser(least[i], own[i]);
    }
    take_keys(least_in_warp(least[0]), -least_in_warp(least[1]));
    plain_first = -least_in_warp(least[2]), plain_end = least_in_warp(least[3]);
  }

  /// For a short mask that is the same in every row, as one of padding is. passes/mask_spans.cpp has the same rules.
  DEVICE void scan_mask(const P& problem, Index head) {
    constexpr float kHidden = -1e30F;
    const int keys = problem.keys();
    int from = keys, minus_end = 0, first_biased = keys;
#pragma unroll 4
    for (int key = threadIdx.x % 32 * P::kMaskLanes; key < keys; key += 32 * P::kMaskLanes) {
      const auto mask = problem.load_mask(head, 0, key);
#pragma unroll
      for (int j = 0; j < P::kMaskLanes; ++j) {
        if (!(mask.get(j) <= kHidden)) from = lesser(from, key + j), minus_end = -(key + j + 1);
        if (mask.get(j) != 0) first_biased = lesser(first_biased, key + j);
      }
    }
    from = least_in_warp(from), minus_end = least_in_warp(minus_end), plain_end = least_in_warp(first_biased);
    if (from < keys) take_keys(from, -minus_end);  // A row that is hidden whole weighs all its keys.
  }
};

}  // namespace tenon::device
