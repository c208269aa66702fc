// The chain of chained_rows.cuh on Hopper. Each consumer warpgroup has 64 of a tile's rows. The head is an implicit
// matrix product through tma_ring.cuh, and each slice's weights are one more step of that ring.
#pragma once

#include "kernels/chain/chained_wgmma.cuh"
#include "kernels/device/wgmma_loop.cuh"

namespace tenon::device {

template <class P>
DEVICE void chain_wgmma(const P& problem) {
  using Index = typename P::Index;
  using Terms = ChainTerms<P>;
  using Ring = TmaRing<P, 0, Terms::kBytes>;
  const Ring feed{problem, dynamic_shared()};
  const ChainedRows<P, 1, WgmmaCores> rows{problem, Terms::at(feed.shared + Ring::kRingEnd)};
  feed.run([&](int group) {
    const u32 terms_arrived = feed.base + Ring::kSideArrived;
    if (threadIdx.x == 0) {
      barrier_expect(terms_arrived, Terms::kBytes);
      load_chain_terms(problem, feed.base + Ring::kRingEnd, terms_arrived);
    }
    barrier_wait(terms_arrived, 0);
    wait_for_dependencies();
    RingPosition<P::kSlots> ring;
    for (Index index = blockIdx.x; index < problem.tiles(); index += gridDim.x) {
      const Corner<Index> corner = {0, problem.tile(index).row + Index(threadIdx.x / 32 * 16), 0,
                                    problem.middle().rows()};
      rows.make([&](int) { return corner; },
                [&](auto& sums) { WgmmaLoop<P>::multiply(feed, sums, ring, group, index); },
                [&](int, auto use) {
                  barrier_wait(feed.base + Ring::kFull + 8 * ring.slot, ring.parity);
                  use(feed.block_at(ring.slot, 0));
                  feed.release(ring.slot);
                  ring.advance();
                });
    }
  });
}

}  // namespace tenon::device
