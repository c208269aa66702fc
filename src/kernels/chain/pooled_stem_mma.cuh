// The group of pooled_stem.cuh on mma.sync, from sm_75 on.
#pragma once

#include "kernels/chain/pooled_stem.cuh"

namespace tenon::device {

struct SlidingMma {
  static DEVICE void publish_lines() {}

  /// `line(step)` gives the address of that step's first window. A window's second 16 bytes are the next one's first.
  template <class Operand, int kSums, int kSteps, class Line>
  static DEVICE void begin(float (&sums)[kSums], const u32 (&filters)[kSteps][4], Line line) {
    const u32 lane = threadIdx.x % 32, own = 16 * (lane / 8 % 2 + lane % 8);
#pragma unroll
    for (float& sum : sums) sum = 0;
#pragma unroll
    for (int step = 0; step < kSteps; ++step)
#pragma unroll
      for (int pair = 0; pair < divide_up(kSums, 8); ++pair) {
        const bool is_whole = 8 * pair + 4 < kSums;
        u32 windows[4];
        load_matrices(windows, line(step) + own + 256 * pair + (is_whole ? lane / 16 * 128 : 0));
        mma<Operand>(sums + 8 * pair, filters[step], windows[0], windows[1]);
        if (is_whole) mma<Operand>(sums + 8 * pair + 4, filters[step], windows[2], windows[3]);
      }
  }

  template <class Sums>
  static DEVICE void end(Sums&) {}
  template <class Filters>
  static DEVICE void end_reuse(const Filters&) {}
};

template <class P>
DEVICE void pooled_stem_mma(const P& problem) {
  pool_stem<SlidingMma>(problem);
}

}  // namespace tenon::device
