// The ring of stages that all of a block's threads fill by ChunkCopy, and that all its warps read. Step i of the depth
// lies in stage i % kStages, and its copies begin kAhead steps before it is used.
//
// In what follows, `begin(address, step)` begins a thread's copies of that step into the stage at that address, and
// `end()` ends them. All threads of the block make the same calls.
#pragma once

#include "kernels/device/ptx_sm75.cuh"

namespace tenon::device {

DEVICE void do_nothing() {}

/// Each thread calls kPublish between the arrival of its copies and the barrier after which others read them.
template <int kStages, int kStageBytes, int kAhead = kStages - 1, void (*kPublish)() = do_nothing>
struct CopyRing {
  static_assert(kAhead >= 1 && kAhead < kStages);

  const u32 base;
  const int steps;

  /// Copies a part of the first steps, such as their weights, before `start` copies the rest.
  template <class Copy>
  DEVICE void preload(Copy copy) const {
#pragma unroll
    for (int step = 0; step < kAhead; ++step)
      if (step < steps) copy(base + step * kStageBytes, step);
  }

  /// `copy` both begins and ends a step's copies.
  template <class Copy>
  DEVICE void start(Copy copy) const {
#pragma unroll
    for (int step = 0; step < kAhead; ++step) {
      if (step < steps) copy(base + step * kStageBytes, step);
      ChunkCopy::close_group();
    }
  }

  /// Calls `use(offset, refill)` when the step has arrived at that offset in the ring. It must call `refill()` once, at
  /// the point where beginning the later step's copies hides best.
  template <class Begin, class End, class Use>
  DEVICE void take(int step, int stage, Begin begin, End end, Use use) const {
    constexpr int kBehind = kStages - kAhead;
    ChunkCopy::wait_for_groups<kAhead - 1>();
    kPublish();
    __syncthreads();  // This stage has arrived, and every warp has finished with the one that is refilled.
    const u32 spent = kBehind == 1 ? (stage == 0 ? kStages - 1 : stage - 1) : u32(step + kAhead) % kStages;
    const int ahead = step + kAhead;
    use(stage * kStageBytes, [&] {
      if (ahead < steps) begin(base + spent * kStageBytes, ahead);
    });
    if (ahead < steps) end();
    ChunkCopy::close_group();
  }

  /// Takes every step, after `start`.
  template <class Begin, class End, class Use>
  DEVICE void run(Begin begin, End end, Use use) const {
    for (int step = 0, stage = 0; step < steps; ++step, stage = stage + 1 == kStages ? 0 : stage + 1)
      take(step, stage, begin, end, use);
  }
};

}  // namespace tenon::device
