// The group of pooled_stem.cuh on Hopper, whose tensor cores read the lines while the threads fetch the next.
#pragma once

#include "kernels/chain/pooled_stem.cuh"
#include "kernels/device/wgmma.cuh"

namespace tenon::device {

struct SlidingWgmma {
  static DEVICE void publish_lines() { publish_shared_writes(); }

  /// `line(step)` gives the address of that step's first window.
  template <class Operand, class Sums, int kSteps, class Line>
  static DEVICE void begin(Sums& sums, const u32 (&filters)[kSteps][4], Line line) {
    pin(sums);
    wgmma_begin();
    wgmma_held<Operand, false>(sums, filters[0], sliding_operand_at(line(0)));
#pragma unroll
    for (int step = 1; step < kSteps; ++step)
      wgmma_held<Operand, true>(sums, filters[step], sliding_operand_at(line(step)));
    wgmma_close_group();
  }

  template <class Sums>
  static DEVICE void end(Sums& sums) {
    wgmma_wait<0>();
    pin(sums);
  }

  template <class Filters>
  static DEVICE void end_reuse(const Filters& filters) {
    keep_held_until_here(filters);
  }
};

template <class P>
DEVICE void pooled_stem_wgmma(const P& problem) {
  pool_stem<SlidingWgmma>(problem);
}

}  // namespace tenon::device
