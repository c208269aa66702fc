// The ring of slots that feeds Hopper's matrix kernels. One thread of the last warpgroup fills it by TMA, and the
// kConsumers warpgroups before it empty it. A slot is kBlocksPerStep blocks: kRowBytes of depth from each of the
// tile's rows, then kBBytes of the other operand. Blocks stride over the tiles, except with kSplit > 1, where a cluster
// of that many blocks shares one tile's depth.
//
// With kTakesTurns each slot is for one warpgroup alone. With kPaired a cluster of two blocks has tiles of the same
// columns; each block loads half of the other operand for both, so a slot is empty when both have finished with it.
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
  static constexpr int kSlotBytes = P::kBlocksPerStep * kBlockBytes;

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
  static_assert(P::kSlots >= 2 && kSideArrived + 8 * P::kConsumers <= P::kSharedBytes);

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
      for (int i = 0; i < P::kConsumers; ++i) barrier_init(base + kSideArrived + 8 * i, 1);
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
    barrier_expect(base + kFull + 8 * slot, kSlotBytes);
#pragma unroll
    for (int i = 0; i < P::kBlocksPerStep; ++i)
      problem.load_b(block_at(slot, i) + kABytes, base + kFull + 8 * slot, tile, step * P::kBlocksPerStep + i);
  }

  DEVICE void produce() const {
    // Weights do not depend on earlier kernels, so the first slots' are fetched while those still run.
    int started = P::kConstantB ? lesser(end_step - first_step, P::kSlots) : 0;
    for (int i = 0; i < started; ++i) start_slot(i, problem.tile(first_tile), first_step + i);
    prefetch_next_weights(problem);
    wait_for_dependencies();
    RingPosition<P::kSlots> ring;
    for (Index index = first_tile; index < problem.tiles(); index += gridDim.x) {
      auto tile = problem.tile(index);
      if constexpr (P::kPaired) tile.row = lesser(tile.row, problem.rows() - 1);
      const auto origin = problem.a_origin(tile);
      for (int step = first_step; step < end_step; ++step, ring.advance()) {
        if (started > 0) {
          --started;
        } else {
          barrier_wait(base + kEmpty + 8 * ring.slot, ring.parity ^ 1);
          start_slot(ring.slot, tile, step);
        }
#pragma unroll
        for (int i = 0; i < P::kBlocksPerStep; ++i)
          problem.load_a(block_at(ring.slot, i), base + kFull + 8 * ring.slot, origin, step * P::kBlocksPerStep + i);
      }
      if constexpr (P::kSplit > 1) break;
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
      if constexpr (kClustered) __syncwarp(), cluster_sync();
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
