// The ring of slots that feeds Hopper's matrix kernels. One thread of the last warpgroup fills it by TMA, and the
// kConsumers warpgroups before it empty it. A slot is kBlocksPerStep blocks: kRowBytes of depth from each of the
// tile's rows, then kBBytes of the other operand. Blocks stride over the tiles, except with kSplit > 1, where a cluster
// of that many blocks shares one tile's depth.
//
// With kTakesTurns each slot is for one warpgroup alone. With kPaired a cluster of two blocks has tiles of the same
// rows or columns; each block loads half of that operand for both, so a slot is empty when both have finished with it.
//
// After its depth a tile may have kLaterSteps more, which bring kLaterBytes of other weights each.
#pragma once

#include "kernels/device/ptx_sm90.cuh"

namespace tenon::device {

/// The kernel keeps kBefore bytes of shared memory before the ring, and kAfter after it. With kLanesRead the consumers'
/// threads load from a slot, and each releases it: racecheck lets no lane stand for its warp, even after __syncwarp.
template <class P, int kBefore, int kAfter, bool kLanesRead = false>
struct TmaRing {
  using Index = typename P::Index;
  static constexpr int kABytes = P::kTileRows * P::kRowBytes;
  static constexpr int kBlockBytes = kABytes + P::kBBytes;
  static constexpr int kStepBytes = P::kBlocksPerStep * kBlockBytes;
  static constexpr int kSlotBytes = P::kLaterSteps > 0 ? divide_up(greater(kStepBytes, P::kLaterBytes), 1024) * 1024
                                                       : kStepBytes;

  static constexpr bool kClustered = P::kSplit > 1 || P::kPaired;
  static constexpr int kReadingWarps = 4 * (P::kTakesTurns ? 1 : P::kConsumers) * (P::kPaired ? 2 : 1);
  static constexpr int kReleases = kReadingWarps * (kLanesRead ? 32 : 1);
  static_assert(!kLanesRead || !P::kPaired);

  // Offsets in shared memory, the most aligned first.
  static constexpr int kRing = kBefore;
  static constexpr int kRingEnd = kRing + P::kSlots * kSlotBytes;
  static constexpr int kFull = kRingEnd + kAfter;
  static constexpr int kEmpty = kFull + 8 * P::kSlots;
  static constexpr int kSideArrived = kEmpty + 8 * P::kSlots;
  static constexpr int kSideBarriers = P::kSplit > 1 ? divide_up(4 * P::kConsumers, P::kSplit) : P::kConsumers;
  static_assert(P::kSlots >= 2 && kSideArrived + 8 * kSideBarriers <= P::kSharedBytes);

  const P& problem;
  char* const shared;
  const u32 base = shared_address(shared);
  const int slice = blockIdx.x % P::kSplit;
  const int first_step = slice * problem.steps() / P::kSplit;
  const int end_step = (slice + 1) * problem.steps() / P::kSplit;
  const Index first_tile = blockIdx.x / P::kSplit;

  DEVICE u32 block_at(int slot, int block) const { return base + kRing + slot * kSlotBytes + block * kBlockBytes; }

  DEVICE void set_up() const {
    if (threadIdx.x == P::kConsumers * 128) {
      problem.prefetch_maps();
      for (int i = 0; i < P::kSlots; ++i)
        barrier_init(base + kFull + 8 * i, 1), barrier_init(base + kEmpty + 8 * i, kReleases);
      for (int i = 0; i < kSideBarriers; ++i) barrier_init(base + kSideArrived + 8 * i, 1);
      publish_barriers();
    }
    // The barriers exist, and so does every block whose shared memory this one will write.
    if constexpr (kClustered)
      cluster_sync();
    else
      __syncthreads();
  }

  /// Each consumer's warp calls this when it has finished with a slot.
  DEVICE void release(u32 slot) const {
    const u32 lane = threadIdx.x % 32;
    if constexpr (P::kPaired) {
      if (lane < 2) barrier_arrive_in_block(base + kEmpty + 8 * slot, lane);
    } else {
      if (kLanesRead || lane == 0) barrier_arrive(base + kEmpty + 8 * slot);
    }
  }

  DEVICE void start_slot(int slot, const typename P::At& tile, int step) const {
    if constexpr (P::kLaterSteps > 0)
      if (step >= end_step) {
        barrier_expect(base + kFull + 8 * slot, P::kLaterBytes);
        return problem.load_later(block_at(slot, 0), base + kFull + 8 * slot, tile, step - end_step);
      }
    barrier_expect(base + kFull + 8 * slot, kStepBytes);
#pragma unroll
    for (int i = 0; i < P::kBlocksPerStep; ++i)
      problem.load_b(block_at(slot, i) + kABytes, base + kFull + 8 * slot, tile, step * P::kBlocksPerStep + i);
  }

  template <class Origin>
  DEVICE void finish_slot(int slot, const Origin& origin, int step) const {
    if (P::kLaterSteps > 0 && step >= end_step) return;
#pragma unroll
    for (int i = 0; i < P::kBlocksPerStep; ++i)
      problem.load_a(block_at(slot, i), base + kFull + 8 * slot, origin, step * P::kBlocksPerStep + i);
  }

  DEVICE auto origin_of(typename P::At tile) const {
    if constexpr (P::kPaired) tile.row = lesser(tile.row, problem.rows() - 1);
    return problem.a_origin(tile);
  }

  DEVICE void produce() const {
    // Weights do not depend on earlier kernels, so the first slots' are fetched while those still run.
    constexpr int kEarly = P::kConstantB ? P::kSlots : 0;
    const int last_end = end_step + P::kLaterSteps, started = lesser(last_end - first_step, kEarly);
    auto tile = problem.tile(first_tile);
    for (int i = 0; i < started; ++i) start_slot(i, tile, first_step + i);
    prefetch_next_weights(problem);
    auto origin = origin_of(tile);
    pin(origin.at);
    wait_for_dependencies();
#pragma unroll
    for (int i = 0; i < kEarly; ++i)
      if (i < started) finish_slot(i, origin, first_step + i);
    RingPosition<P::kSlots> ring;
    ring.skip(started);
    int step = first_step + started;
    for (Index index = first_tile;; step = first_step) {
      for (; step < last_end; ++step, ring.advance()) {
        barrier_wait(base + kEmpty + 8 * ring.slot, ring.parity ^ 1);
        start_slot(ring.slot, tile, step);
        finish_slot(ring.slot, origin, step);
      }
      if (P::kSplit > 1 || (index += gridDim.x) >= problem.tiles()) break;
      tile = problem.tile(index), origin = origin_of(tile);
    }
  }

  /// Gives each warpgroup its role. `consume` takes the number of the group.
  template <class Consume>
  DEVICE void run(Consume consume) const {
    release_dependents();
    set_up();
    // The shuffle tells the compiler that a warp agrees, so that descriptors can stay in uniform registers.
    const int warp = __shfl_sync(~0U, threadIdx.x / 32, 0);
    if (warp / 4 == P::kConsumers) {
      if constexpr (P::kConsumerRegisters > 0) give_up_registers<40>();
      if (warp % 4 == 0 && elect_one()) produce();
      if constexpr (P::kPaired) __syncwarp(), cluster_sync();
    } else {
      if constexpr (P::kConsumerRegisters > 0) take_registers<P::kConsumerRegisters>();
      consume(P::kConsumers == 1 ? 0 : warp / 4);
      // Left to the entry point, this would join the roles again, and ptxas would give up its uniform registers.
      problem.tell_faults();
      if constexpr (P::kPaired) __syncwarp(), cluster_sync();  // The other block has made its last arrival here.
    }
  }
};

}  // namespace tenon::device
