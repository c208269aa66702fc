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
    // The taps of a line mostly reach one word, which is then loaded once.
    int reached[kTogether], ranks[kTogether] = {};
    u64 words[kTogether] = {};
    bool repeats[kTogether];
#pragma unroll
    for (int i = 0; i < kTogether; ++i) {
      reached[i] = first + i < P::kTaps ? sites::reached_cell(P::reach(), cell, first + i) : -1;
      if (reached[i] >> 6 >= problem.words()) reached[i] = -1;
      repeats[i] = i > 0 && (first + i) % P::reach().size[2] != 0 && reached[i] >> 6 == reached[greater(i - 1, 0)] >> 6;
      if (reached[i] < 0 || repeats[i]) continue;
      words[i] = problem.word(reached[i] >> 6);
      if constexpr (!P::kSummary) ranks[i] = problem.rank(reached[i] >> 6);
    }
    Packed<i32, 4> found[kTogether / 4];
#pragma unroll
    for (int i = 0; i < kTogether; ++i) {
      if (repeats[i]) words[i] = words[greater(i - 1, 0)], ranks[i] = ranks[greater(i - 1, 0)];
      if constexpr (P::kSummary)
        summary |= (words[i] >> (reached[i] & 63) & 1) != 0 ? sites::summary_bits(P::reach(), first + i) : 0;
      else
        found[i / 4].at[i % 4] = sites::row_in_word(reached[i], words[i], ranks[i]);
    }
    if constexpr (!P::kSummary)
#pragma unroll
      for (int i = 0; i < kTogether; i += 4)
        if (first + i < P::kTaps) problem.store(row, first + i, found[i / 4]);
  }
  if constexpr (P::kSummary) problem.summary(row) = summary;
}

}  // namespace tenon::device
