// The cells of a bitmap in order, then -1. Thread i lists word i, and also closes row i if that is past the last cell.
#pragma once

#include "ir/site_math.h"
#include "kernels/device/common.cuh"

namespace tenon::device {

template <class P>
DEVICE void list_cells(const P& problem) {
  release_dependents();
  const typename P::Index thread = thread_in_grid<P>();
  wait_for_dependencies();
  u64 word = thread < problem.words() ? problem.word(thread) : 0;
  if (thread < problem.rows() && thread >= problem.rank(problem.words() - 1)) problem.cell(thread) = -1;
  if (word == 0) return;
  for (u32 row = problem.rank(thread) - sites::count_bits(word); word != 0 && row < problem.rows(); word &= word - 1)
    problem.cell(row++) = 64 * thread + sites::count_bits(~word & (word - 1));
}

}  // namespace tenon::device
