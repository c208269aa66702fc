// The cells of a bitmap in order, then -1. A thread lists one of the kParts parts of a word. Thread i also closes row i
// if that is past the last cell.
#pragma once

#include "ir/site_math.h"
#include "kernels/device/common.cuh"

namespace tenon::device {

template <class P>
DEVICE void list_cells(const P& problem) {
  constexpr int kBits = 64 / P::kParts;
  release_dependents();
  const typename P::Index thread = thread_in_grid<P>(), index = thread / P::kParts;
  const int first = thread % P::kParts * kBits;
  wait_for_dependencies();
  const u64 rest = index < problem.words() ? problem.word(index) >> first : 0;
  if (thread < problem.rows() && thread >= problem.rank(problem.words() - 1)) problem.cell(thread) = -1;
  u64 part = rest & ~0ULL >> (64 - kBits);
  if (part == 0) return;
  for (u32 row = problem.rank(index) - sites::count_bits(rest); part != 0 && row < problem.rows(); part &= part - 1)
    problem.cell(row++) = 64 * index + first + sites::count_bits(~part & (part - 1));
}

}  // namespace tenon::device
