// Self-attention over short sequences, joined to the matrix product that makes its queries, keys and values.
//
// A tile is one head of 128 / kKeys sequences, each padded to kKeys rows. Its product has that head's queries, keys and
// values side by side. The queries stay in registers, and the keys and values go to shared memory, in lines of 128
// bytes under that width's swizzle, so none of them reaches global memory.
#pragma once

#include "kernels/attention/weighted_values.cuh"
#include "kernels/device/wgmma_loop.cuh"

namespace tenon::device {

template <class P>
struct ProjectedAttention {
  using Index = typename P::Index;
  using Operand = typename P::Operand;
  using Loop = WgmmaLoop<P>;
  using Softmax = RunningSoftmax<P>;

  static constexpr int kBands = Loop::kBands, kPartSums = P::kDepth / 2, kSlabBytes = P::kTileRows * 128;
  using Ring = TmaRing<P, (P::kTakesTurns ? 4 : 2) * kSlabBytes, 0>;
  struct Sums {
    float sum[3 * kPartSums];
  };
  using Queries = u32[P::kDepth / 16][4];

  const P& problem;
  char* const shared;
  const Ring feed{problem, shared};

  /// The values' slab follows.
  static DEVICE int keys_slab(int group) { return P::kTakesTurns ? group * 2 * kSlabBytes : 0; }
  /// Among the warpgroups that share a pair of slabs.
  static DEVICE void sync(int group) { P::kTakesTurns ? warpgroup_sync(group) : two_warpgroups_sync(); }

  DEVICE void start(Sums (&sums)[kBands], Index head) const {
#pragma unroll
    for (int i = 0; i < 3 * kPartSums; i += 4) {
      const auto bias =
          load_packed<2>(problem.bias() + P::column(i / kPartSums, head) + i % kPartSums * 2 + threadIdx.x % 4 * 2);
#pragma unroll
      for (int j = 0; j < 4 * kBands; ++j) sums[j / 4].sum[i + j % 4] = bias.at[j % 2];
    }
  }

  /// Rounds a band's results, and puts each where the tensor cores will read it.
  DEVICE void distribute(const Sums& band, int group, int first_row, Queries& queries) const {
#pragma unroll
    for (int i = 0; i < 3 * kPartSums; i += 2) {
      problem.narrowing_projection(Vec<float, 2>{{band.sum[i], band.sum[i + 1]}});
      const u32 pair = narrow_pair<Operand>(band.sum[i], band.sum[i + 1]);
      if (i < kPartSums) {
        queries[i / 8][i / 2 % 4] = pair;
        continue;
      }
      const u32 row = first_row + threadIdx.x % 128 / 32 * 16 + Softmax::row_of(i / 2 % 2);
      const u32 byte = (i % kPartSums / 4 * 16 ^ threadIdx.x % 32 / 4 * 16) + threadIdx.x % 4 * 4;
      *reinterpret_cast<u32*>(shared + keys_slab(group) + (i / kPartSums - 1) * kSlabBytes + row * 128 + byte) = pair;
    }
  }

  DEVICE void attend(const typename P::At& at, int group, int first_row, Queries& queries) const {
    const Index sequence = at.batch + first_row / P::kKeys;
    if (sequence >= problem.sequences() || first_row % P::kKeys >= problem.queries()) return;
    const Index head = sequence * P::kHeads + at.column;
    const Index first_query = first_row % P::kKeys + threadIdx.x % 128 / 32 * 16;
    const u32 keys = feed.base + keys_slab(group) + first_row / P::kKeys * P::kKeys * 128;

    typename Softmax::Scores scores = {};
    pin(scores);
#pragma unroll
    for (auto& part : queries) pin(part);
    wgmma_begin();
#pragma unroll
    for (int k = 0; k < P::kDepth / 16; ++k)
      wgmma_held<Operand, true>(scores, queries[k], operand_at<128>(keys) + 2 * k);
    wgmma_close_group();
    wgmma_wait<0>();
    pin(scores);

    float sums[32] = {};  // Those past kColumns are made of whatever the slab held, and are dropped.
    Softmax softmax;
    Softmax::template mask<true>(problem, head, first_query, 0, scores);
    softmax.update(scores, sums);
    add_weighted_values<P>(sums, scores, keys + kSlabBytes, kSlabBytes);
    softmax.store(problem, head, first_query, sums);
  }

  DEVICE void consume(int group) const {
    RingPosition<P::kStages> ring;
    const Index first = Loop::first_tile(group);
    for (Index index = first; index < problem.tiles(); index += Loop::tile_stride()) {
      const auto at = problem.tile(index);
      Sums sums[kBands];
      start(sums, at.column);
      if (index == first) wait_for_dependencies();
      Loop::multiply(feed, sums, ring, group, index);

      sync(group);  // The previous tile's keys and values have been read.
      Queries queries[kBands];
#pragma unroll
      for (int band = 0; band < kBands; ++band)
        distribute(sums[band], group, Loop::first_row(group) + 64 * band, queries[band]);
      publish_shared_writes();
      sync(group);  // This tile's are written.
#pragma unroll
      for (int band = 0; band < kBands; ++band) attend(at, group, Loop::first_row(group) + 64 * band, queries[band]);
    }
  }
};

template <class P>
DEVICE void projected_attention(const P& problem) {
  extern __shared__ __align__(1024) char shared[];
  const ProjectedAttention<P> attention{problem, shared};
  attention.feed.run([&](int group) { attention.consume(group); });
}

}  // namespace tenon::device
