// The ring of slots that all of a block's threads fill by ChunkCopy, and that all its warps read. Step i of the depth
// lies in slot i % kSlots, and its copies begin kAhead steps before it is used.
//
// In what follows, `begin(address, step)` begins a thread's copies of that step into the slot at that address, and
// `end()` ends them. All threads of the block make the same calls.
#pragma once

#include "kernels/device/ptx_sm75.cuh"

namespace tenon::device {

DEVICE void do_nothing() {}

/// Each thread calls kPublish between the arrival of its copies and the barrier after which others read them.
template <int kSlots, int kSlotBytes, int kAhead = kSlots - 1, void (*kPublish)() = do_nothing>
struct CopyRing {
  static_assert(kAhead >= 1 && kAhead < kSlots);

  const u32 base;
  const int steps;

  /// Copies a part of the first steps, such as their weights, before `start` copies the rest.
  template <class Copy>
  DEVICE void preload(Copy copy) const {
#pragma unroll
    for (int step = 0; step < kAhead; ++step)
      if (step < steps) copy(base + step * kSlotBytes, step);
  }

  /// `copy` both begins and ends a step's copies.
  template <class Copy>
  DEVICE void start(Copy copy) const {
#pragma unroll
    for (int step = 0; step < kAhead; ++step) {
      if (step < steps) copy(base + step * kSlotBytes, step);
      ChunkCopy::close_group();
    }
  }

  /// Calls `use(offset, refill)` when the step has arrived at that offset in the ring. It must call `refill()` once, at
  /// the point where beginning the later step's copies hides best, or else once with each part that `begin` takes.
  template <class Begin, class End, class Use>
  DEVICE void take(int step, int slot, Begin begin, End end, Use use) const {
    take(step, slot, step + kAhead < steps, begin, end, use);
  }

  template <class Begin, class End, class Use>
  DEVICE void take(int step, int slot, bool refills, Begin begin, End end, Use use) const {
    constexpr int kBehind = kSlots - kAhead;
    ChunkCopy::wait_for_groups<kAhead - 1>();
    kPublish();
    __syncthreads();  // This slot has arrived, and every warp has finished with the one that is refilled.
    const u32 spent = kBehind == 1 ? (slot == 0 ? kSlots - 1 : slot - 1) : u32(step + kAhead) % kSlots;
    use(slot * kSlotBytes, [&](auto... part) {
      if (refills) begin(base + spent * kSlotBytes, step + kAhead, part...);
    });
    if (refills) end();
    ChunkCopy::close_group();
  }

  /// Takes every step, after `start`.
  template <class Begin, class End, class Use>
  DEVICE void run(Begin begin, End end, Use use) const {
    for (int step = 0, slot = 0; step < steps; ++step, slot = slot + 1 == kSlots ? 0 : slot + 1)
      take(step, slot, begin, end, use);
  }

  /// The same in twice the code, where no branch keeps the compiler from moving a copy in among the products.
  template <class Begin, class End, class Use>
  DEVICE void run_without_branches(Begin begin, End end, Use use) const {
    int step = 0, slot = 0;
#pragma unroll 1
    for (; step + kAhead < steps; ++step, slot = slot + 1 == kSlots ? 0 : slot + 1)
      take(step, slot, true, begin, end, use);
#pragma unroll 1
    for (; step < steps; ++step, slot = slot + 1 == kSlots ? 0 : slot + 1) take(step, slot, false, begin, end, use);
  }
};

}  // namespace tenon::device
