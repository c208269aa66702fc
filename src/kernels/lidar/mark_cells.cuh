// Sets, in a bitmap that starts empty, the cells that the taps of each given cell reach. A thread takes one cell.
// Atomics on one word queue, so it first gathers the bits of adjacent taps that reach the same.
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
  int word = 0;
  u64 bits = 0;
  const auto flush = [&] {
#ifdef __CUDA_ARCH__
    if (bits != 0) atomicOr(&problem.word(word), bits);
#else
    if (bits != 0) problem.word(word) |= bits;
#endif
    bits = 0;
  };
#pragma unroll(P::kTaps <= 32 ? P::kTaps : 1)
  for (int tap = 0; tap < P::kTaps; ++tap) {
    const int reached = sites::reached_cell(P::reach(), cell, tap);
    if (reached < 0 || reached / 64 >= problem.words()) continue;
    if (reached / 64 != word) flush();
    word = reached / 64, bits |= 1ULL << reached % 64;
  }
  flush();
}

}  // namespace tenon::device
