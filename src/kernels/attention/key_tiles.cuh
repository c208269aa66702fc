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
    if constexpr (P::kSpans) {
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
#pragma unroll
      for (int i = 0; i < 4 * 5; ++i)
        least[i % 4] = lesser(least[i % 4], __shfl_xor_sync(~0U, least[i % 4], 1 << i / 4));
      first = least[0] / P::kKeys, count = divide_up(-least[1], P::kKeys) - first;
      plain_first = -least[2], plain_end = least[3];
    }
  }

  DEVICE Index key_of(int tile) const { return Index(first + tile) * P::kKeys; }
  DEVICE bool is_plain(int tile) const {
    return P::kSpans && key_of(tile) >= plain_first && key_of(tile) + P::kKeys <= plain_end;
  }
};

}  // namespace tenon::device
