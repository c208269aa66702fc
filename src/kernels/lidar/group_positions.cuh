// The first positions of each group, in slots that start as -1. A thread takes one position down its group's slots:
// each slot keeps the least that ever reaches it and passes the other on, so the result does not depend on the race.
#pragma once

#include "kernels/device/common.cuh"

namespace tenon::device {

/// Gives what was there.
DEVICE u32 keep_least(i32& slot, u32 value) {
#ifdef __CUDA_ARCH__
  return atomicMin(reinterpret_cast<u32*>(&slot), value);
#else
  const u32 before = slot;
  slot = lesser(before, value);
  return before;
#endif
}

template <class P>
DEVICE void group_positions(const P& problem) {
  release_dependents();
  const typename P::Index thread = thread_in_grid<P>();
  wait_for_dependencies();
  const int group = thread < problem.length() ? problem.group(thread) : -1;
  if (group < 0 || group >= problem.groups()) return;
  u32 held = thread;
  // A crowded group soon fills with early positions, and the later ones need not queue for it.
  if (static_cast<u32>(static_cast<volatile i32&>(problem.slot(group, problem.slots() - 1))) < held) return;
  for (int i = 0; i < problem.slots() && held != ~0U; ++i)
    held = greater(held, keep_least(problem.slot(group, i), held));
}

}  // namespace tenon::device
