// The row that each tap of a cell reaches in a set, or with kSummary one key for them all. A thread takes one cell.
#pragma once

#include "ir/site_math.h"
#include "kernels/device/common.cuh"

namespace tenon::device {

template <class P>
DEVICE void find_neighbours(const P& problem) {
  // No load may pass a store, so this many taps are looked up before any is stored.
  constexpr int kTogether = lesser(divide_up(P::kTaps, 4) * 4, 28);
  release_dependents();
  const typename P::Index row = thread_in_grid<P>();
  wait_for_dependencies();
  if (row >= problem.rows()) return;
  const int cell = problem.cell(row);
  const bool is_live = row < problem.count(0);
  u32 summary = 0;
  for (int first = 0; is_live && first < P::kTaps; first += kTogether) {
    Packed<i32, 4> found[kTogether / 4];
#pragma unroll
    for (int i = 0; i < kTogether; ++i) {
      const int reached = first + i < P::kTaps ? sites::reached_cell(P::reach(), cell, first + i) : -1;
      const bool inside = reached >= 0 && reached / 64 < problem.words();
      const int index = inside ? reached / 64 : 0;
      const u64 word = problem.word(index);
      if constexpr (P::kSummary) {
        summary |= inside && (word >> (reached & 63) & 1) != 0 ? sites::summary_bits(P::reach(), first + i) : 0;
      } else {
        const int neighbour = sites::row_in_word(reached, word, problem.rank(index));
        found[i / 4].at[i % 4] = inside ? neighbour : -1;
      }
    }
    if constexpr (!P::kSummary)
#pragma unroll
      for (int i = 0; i < kTogether; i += 4)
        if (first + i < P::kTaps) problem.store(row, first + i, found[i / 4]);
  }
  if constexpr (P::kSummary) problem.summary(row) = summary;
}

}  // namespace tenon::device
