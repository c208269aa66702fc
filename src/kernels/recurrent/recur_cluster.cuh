// recur_mma.cuh with a cluster for a team, whose registers and shared memory hold up to eight times the weights. Each
// warp writes its units' state straight to every block, where a barrier counts the bytes.
#pragma once

#include "kernels/device/ptx_sm90.cuh"
#include "kernels/recurrent/recur_mma.cuh"

namespace tenon::device {

/// A buffer is safe to overwrite two rounds later: the writer has by then received the round between, which every warp
/// sends only after it has read the buffer.
template <class P>
struct ClusterExchange {
  const u32 buffers = shared_address(dynamic_shared());

  DEVICE u32 barrier_of(u32 round) const { return buffers + 2 * P::kBufferBytes + round % 2 * 8; }

  DEVICE ClusterExchange() {
    if (threadIdx.x == 0) {
      for (u32 round = 0; round < 2; ++round) barrier_init(barrier_of(round), 1);
      for (u32 round = 0; round < 2; ++round) barrier_expect(barrier_of(round), P::kBufferBytes);
      publish_barriers();
    }
    cluster_sync();  // Every block runs, and has its barriers.
  }

  /// The threads that have 16 adjacent bytes between them share out the blocks.
  template <class Pair>
  DEVICE void send(u32 round, u32 offset, const Pair& pair) const {
    constexpr int kWords = sizeof(Pair) / 4, kSharers = 4 / kWords;
    using Words = Vec<u32, kWords>;
    const auto own = __builtin_bit_cast(Words, pair);
    u32 words[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) words[i] = __shfl_sync(~0U, own.at[i % kWords], i / kWords, kSharers);
    const u32 place = buffers + round % 2 * P::kBufferBytes + offset / 16 * 16;
#pragma unroll
    for (int first = 0; first < P::kBlocks; first += kSharers)
      if (const u32 rank = first + threadIdx.x % kSharers; rank < P::kBlocks)
        send_to_block(rank, place, words, barrier_of(round));
  }

  DEVICE void receive(u32 round) const {
    barrier_wait(barrier_of(round), round / 2 % 2);
    if (threadIdx.x == 0) barrier_expect(barrier_of(round), P::kBufferBytes);
    __syncwarp();
  }
};

template <class P>
DEVICE void recur_cluster(const P& problem) {
  release_dependents();
  RecurrentTeam<P, ClusterExchange<P>>{problem}.run();
}

}  // namespace tenon::device
