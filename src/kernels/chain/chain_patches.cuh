// The chain of chained_rows.cuh on Hopper, with the convolution of halo_wgmma.cuh as its head. Every member's weights
// stay in shared memory, so the warpgroups never wait for one another.
#pragma once

#include "kernels/chain/chained_wgmma.cuh"
#include "kernels/product/halo_wgmma.cuh"

namespace tenon::device {

template <class P>
DEVICE void chain_patches(const P& problem) {
  using Terms = ChainTerms<P>;
  constexpr int kWeightBytes = P::kSlices * P::kSliceBytes;
  using Halo = HaloPatches<P, kWeightBytes + Terms::kBytes>;
  static_assert(P::kBands == 1 && P::kParts == 1);
  const Halo halo{problem, shared_address(dynamic_shared())};
  const ChainedRows<P, 1, WgmmaCores> rows{problem, Terms::at(dynamic_shared() + Halo::kOwn + kWeightBytes)};
  const u32 weights = halo.base + Halo::kOwn;
  const auto load_own = [&](u32 barrier) {
    load_bytes(weights, problem.slice_weights() + blockIdx.y * kWeightBytes, barrier, kWeightBytes);
    load_chain_terms(problem, weights + kWeightBytes, barrier);
  };
  halo.run(load_own, [&](auto corner, auto add_head) {
    rows.make(corner, add_head, [&](int slice, auto use) { use(weights + slice * P::kSliceBytes); });
  });
}

}  // namespace tenon::device
