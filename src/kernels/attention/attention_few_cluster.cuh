// The kernel of attention_few.cuh on Hopper, where the blocks of a row are a cluster, and meet in the shared memory of
// the first.
#pragma once

#include "kernels/attention/attention_few.cuh"
#include "kernels/device/ptx_sm90.cuh"

namespace tenon::device {

template <class P>
DEVICE void attention_few_cluster(const P& problem) {
  using Few = FewQueries<P>;
  release_dependents();
  Few few{problem};
  few.prefetch_past();
  cluster_sync();  // The first block exists.
  wait_for_dependencies();
  few.attend_to_piece();
  const float* const parts = reinterpret_cast<const float*>(dynamic_shared() + Few::kWarpPartsBytes);
  const u32 own = address_in_block(shared_address(parts + few.piece * Few::kPartFloats), 0);
  few.give_parts([&](int row, int place, float value) {
    store_in_cluster(own + 4 * (row * P::kPieces * Few::kPartFloats + place), value);
  });
  cluster_sync();  // Every block's parts are written.
  if (few.piece > 0) return;
  few.for_each_output([&](int row, int column) {
    few.store(row, column, Few::template merge<P::kPieces>(parts + row * P::kPieces * Few::kPartFloats, column));
  });
}

}  // namespace tenon::device
