// Sparse convolution on Hopper's tensor cores. held_rows.cuh has the layouts. Each warpgroup is a team, and one's loads
// overlap the others' products.
//
// Weights that do not all stay in shared memory pass through a ring, once for each round of the teams. The first warp
// refills a slot kLag turns after it has used it, when the others have mostly done so too: a warp that did nothing else
// would cost every thread a quarter of its registers.
#pragma once

#include "kernels/device/ptx_sm90.cuh"
#include "kernels/device/wgmma.cuh"
#include "kernels/lidar/held_rows.cuh"

namespace tenon::device {

template <class P>
DEVICE void held_wgmma(const P& problem) {
  using Rows = HeldRows<P>;
  constexpr bool kStreams = P::kSlots < P::kSteps;
  constexpr u32 kLag = 2;
  static_assert(P::kBands == 1 && P::kThreads == 128 * P::kTeams && (!kStreams || P::kSlots > kLag + 1));
  static_assert(Rows::kTableEnd + 16 * P::kSlots <= P::kSharedBytes);
  const u32 ring = shared_address(dynamic_shared());
  const int warp = __shfl_sync(~0U, threadIdx.x / 32, 0);
  const auto full = [&](u32 slot) { return ring + Rows::kTableEnd + 16 * slot; };
  const auto empty = [&](u32 slot) { return full(slot) + 8; };
  const auto fetch = [&](u32 slot, u32 step) {
    barrier_expect(full(slot), Rows::kSlotBytes);
    load_bytes(ring + slot * Rows::kSlotBytes, problem.weights() + step * Rows::kSlotBytes, full(slot),
               Rows::kSlotBytes);
  };

  release_dependents();
  if (warp == 0 && elect_one()) {
    for (u32 slot = 0; slot < P::kSlots; ++slot) barrier_init(full(slot), 1), barrier_init(empty(slot), 4 * P::kTeams);
    publish_barriers();
    for (u32 slot = 0; slot < P::kSlots; ++slot) fetch(slot, slot);
  }
  __syncthreads();  // The barriers are ready.
  wait_for_dependencies();
  const HeldShare<P> share(problem);
  const u32 turns = divide_up(share.units, P::kTeams) * P::kSteps;
  // No block may end while a copy is on its way to it.
  if (!kStreams || turns == 0)
    for (u32 slot = 0; slot < P::kSlots; ++slot) barrier_wait(full(slot), 0);

  u32 turn = 0;
  RingPosition<P::kSlots> at;
  const auto end_turn = [&] {
    if (elect_one()) barrier_arrive(empty(at.slot));
    if (warp == 0 && turn >= kLag && turn - kLag + P::kSlots < turns) {
      const bool wraps = at.slot < kLag;
      const u32 spent = at.slot - kLag + (wraps ? P::kSlots : 0);
      barrier_wait(empty(spent), at.parity ^ wraps);
      if (elect_one()) fetch(spent, (turn - kLag + P::kSlots) % P::kSteps);
    }
    __syncwarp();
    ++turn, at.advance();
  };
  const u64 first_slot = operand_at<128>(ring);
  const auto multiply = [&](auto& sums, auto& operands, int step, auto refill) {
    if constexpr (kStreams) barrier_wait(full(at.slot), at.parity);
    const u32 weights = u32(first_slot) + (kStreams ? at.slot : step) * (Rows::kSlotBytes / 16);
#pragma unroll
    for (auto& slice : operands[0]) pin(slice);
    pin(sums[0].sum);
    wgmma_begin();
#pragma unroll
    for (int slice = 0; slice < 4; ++slice)
      wgmma_held<typename P::Operand, true>(sums[0].sum, operands[0][slice],
                                            first_slot >> 32 << 32 | (weights + 2 * slice));
    wgmma_close_group();
    refill();
    wgmma_wait<0>();
#pragma unroll
    for (auto& slice : operands[0]) pin(slice);
    pin(sums[0].sum);
    if constexpr (kStreams) end_turn();
  };
#pragma unroll 1
  for (int unit = warp / 4; unit < share.units; unit += P::kTeams)
    Rows::make(problem, share.first + unit * share.kUnitRows + warp % 4 * 16, share.count, multiply);
  // A team with no unit in the last round still lets the ring go on.
  while (kStreams && turn < turns) barrier_wait(full(at.slot), at.parity), end_turn();
}

}  // namespace tenon::device
