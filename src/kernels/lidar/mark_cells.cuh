// Sets, in a bitmap that starts empty, the cells that the taps of each given cell reach. A thread takes one cell.
#pragma once

#include "ir/site_math.h"
#include "kernels/device/common.cuh"

namespace tenon::device {

template <class P>
DEVICE void mark_cells(const P& problem) {
  release_dependents();
  const typename P::Index thread = thread_in_grid<P>();
  wait_for_dependencies();
  const int cell = thread < problem.length() ? problem.cell(thread) : -1;
  if (cell < 0) return;
#pragma unroll(P::kTaps <= 32 ? P::kTaps : 1)
  for (int tap = 0; tap < P::kTaps; ++tap) {
    const int reached = sites::reached_cell(P::reach(), cell, tap);
    if (reached < 0 || reached / 64 >= problem.words()) continue;
#ifdef __CUDA_ARCH__
    atomicOr(&problem.word(reached / 64), 1ULL << reached % 64);
#else
    problem.word(reached / 64) |= 1ULL << reached % 64;
#endif
  }
}

}  // namespace tenon::device
