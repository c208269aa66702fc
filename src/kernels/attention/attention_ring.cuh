// The attention of attention_wgmma.cuh for problems of several waves, arranged so that the tensor cores and the
// exponentials work at the same time.
//
// Blocks stride over the heads' queries. A warp of the last warpgroup copies each block of queries into one of two
// places, and each tile of keys, then of values, into a slot of a ring. Each of kConsumers warpgroups has 64 of the
// queries. It starts the product for a tile's scores and that for the values of the tile before, and takes the softmax
// while the second still runs. With kTakesTurns the warpgroups start their products in a fixed order, which keeps one's
// softmax beside another's products.
#pragma once

#include "kernels/attention/key_tiles.cuh"
#include "kernels/attention/weighted_values.cuh"
#include "kernels/device/ptx_sm90.cuh"

namespace tenon::device {

template <class P>
struct RingAttention {
  using Index = typename P::Index;
  using Operand = typename P::Operand;
  using Softmax = RunningSoftmax<P>;
  using Scores = typename Softmax::Scores;
  using Weights = u32[P::kKeys / 16][4];
  using Place = RingPosition<P::kSlots>;
  static constexpr int kQueries = 64 * P::kConsumers, kDepthSlabs = divide_up(P::kDepth, 64),
                       kValueSlabs = divide_up(P::kColumns, 64);
  using Block = QueryBlock<P, kQueries>;
  using Sums = ValueSums<P>;
  static constexpr int kQSlabBytes = kQueries * 128, kQBytes = kDepthSlabs * kQSlabBytes, kSlabBytes = P::kKeys * 128;
  static constexpr int kSlotBytes = greater(kDepthSlabs, kValueSlabs) * kSlabBytes;
  // Each slot, and then each place for queries, has a barrier for being full and one for being empty.
  static constexpr int kRing = 2 * kQBytes, kFull = kRing + P::kSlots * kSlotBytes,
                       kEmpty = kFull + 8 * (P::kSlots + 2);
  static_assert(kEmpty + 8 * (P::kSlots + 2) <= P::kSharedBytes && P::kSlots >= 4);

  const P& problem;
  const u32 base;

  DEVICE u32 slot_at(const Place& place) const { return base + kRing + place.slot * kSlotBytes; }
  DEVICE u32 full(u32 slot) const { return base + kFull + 8 * slot; }
  DEVICE u32 empty(u32 slot) const { return base + kEmpty + 8 * slot; }
  static DEVICE u32 slot_of_queries(int round) { return P::kSlots + round % 2; }
  DEVICE void release(u32 slot) const {
    if (threadIdx.x % 32 == 0) barrier_arrive(empty(slot));
  }

  /// Every other round goes backwards, which evens out blocks that come longest first.
  static DEVICE Index index_in(int round) {
    return Index(round) * gridDim.x + (round % 2 == 0 ? blockIdx.x : gridDim.x - 1 - blockIdx.x);
  }

  DEVICE void produce() const {
    Place place;
    const auto fill = [&](u32 slot, u32 parity, int bytes, auto copy) {
      barrier_wait(empty(slot), parity ^ 1);
      if (elect_one()) barrier_expect(full(slot), bytes), copy(full(slot));
      __syncwarp();
    };
    for (int round = 0; index_in(round) < problem.blocks(); ++round) {
      const Block block(problem, index_in(round), problem.blocks());
      fill(slot_of_queries(round), round / 2 % 2, kQBytes, [&](u32 barrier) {
#pragma unroll
        for (int i = 0; i < kDepthSlabs; ++i)
          problem.load_q(base + round % 2 * kQBytes + i * kQSlabBytes, barrier, block.head, block.first_query, 64 * i);
      });
      const KeyTiles<P> keys(problem, block);
#pragma unroll 1
      for (int tile = 0; tile < keys.count; ++tile) {
        fill(place.slot, place.parity, kDepthSlabs * kSlabBytes, [&](u32 barrier) {
#pragma unroll
          for (int i = 0; i < kDepthSlabs; ++i)
            problem.load_k(slot_at(place) + i * kSlabBytes, barrier, block.head, keys.key_of(tile), 64 * i);
        });
        place.advance();
        fill(place.slot, place.parity, kValueSlabs * kSlabBytes, [&](u32 barrier) {
#pragma unroll
          for (int i = 0; i < kValueSlabs; ++i)
            problem.load_v(slot_at(place) + i * kSlabBytes, barrier, block.head, keys.key_of(tile), 64 * i);
        });
        place.advance();
      }
    }
  }

  DEVICE void start_scores(Scores& scores, u32 queries, const Place& keys) const {
    const u64 q = operand_at<128>(queries), k = operand_at<128>(slot_at(keys));
    pin(scores);
    wgmma_begin();
    wgmma<Operand, false, false>(scores, q, k);
#pragma unroll
    for (int i = 16; i < P::kDepth; i += 16)
      wgmma<Operand, false>(scores, q + (i / 64 * kQSlabBytes + i % 64 * 2) / 16,
                            k + (i / 64 * kSlabBytes + i % 64 * 2) / 16);
    wgmma_close_group();
  }

  DEVICE void start_sums(Sums& sums, Weights& weights, const Vec<float, 2>& shrinks, const Place& values) const {
    Softmax::rescale(sums, shrinks);
    barrier_wait(full(values.slot), values.parity);
    pin(sums);
    wgmma_begin();
#pragma unroll
    for (int group = 0; group < P::kKeys / 16; ++group)
      wgmma_held<Operand, true, true>(sums, weights[group],
                                      turned_operand_at(slot_at(values), kSlabBytes) + group * 128);
    wgmma_close_group();
  }

  DEVICE void end_sums(Sums& sums, Weights& weights, const Place& values) const {
    wgmma_wait<0>();
    pin(sums);
#pragma unroll
    for (auto& sixteen : weights) pin(sixteen);  // The tensor cores read these until now.
    release(values.slot);
  }

  DEVICE void attend(const Block& block, int round, int group, Place& place) const {
    const KeyTiles<P> keys(problem, block);
    const Index first_query = block.first_query + 16 * (threadIdx.x / 32);
    const u32 queries = base + round % 2 * kQBytes + group * 8192;
    const auto begin_turn = [&] {
      barrier_wait(full(place.slot), place.parity);
      if constexpr (P::kTakesTurns) wait_for_turn(group);
    };
    const auto end_turn = [&] {
      if constexpr (P::kTakesTurns) give_turn_to(group + 1 == P::kConsumers ? 0 : group + 1);
    };
    Scores scores = {};
    Weights weights;
    Sums sums = {};
    Softmax softmax;
    const auto weigh = [&](int tile) {
      pin(scores);
      release(place.slot);
      place.advance();
      const Index first_key = keys.key_of(tile);
      const float factor =
          first_key + P::kKeys > problem.keys()
              ? Softmax::template mask<true>(problem, block.head, first_query, first_key, scores)
              : Softmax::template mask<false>(problem, block.head, first_query, first_key, scores, keys.is_plain(tile));
      return softmax.weigh(scores, factor);
    };
    const auto round_weights = [&] {
#pragma unroll
      for (int i = 0; i < P::kKeys / 16; ++i) Softmax::round(scores, i, weights[i]), pin(weights[i]);
    };

    barrier_wait(full(slot_of_queries(round)), round / 2 % 2);
    begin_turn();
    start_scores(scores, queries, place);
    end_turn();
    wgmma_wait<0>();
    Vec<float, 2> shrinks = weigh(0);
    round_weights();
#pragma unroll 1
    for (int tile = 1; tile < keys.count; ++tile) {
      const Place values = place;
      place.advance();
      begin_turn();
      start_scores(scores, queries, place);
      start_sums(sums, weights, shrinks, values);
      end_turn();
      wgmma_wait<1>();
      shrinks = weigh(tile);
      pin(scores);  // The softmax comes before the wait.
      end_sums(sums, weights, values);
      round_weights();
    }
    release(slot_of_queries(round));
    start_sums(sums, weights, shrinks, place);
    end_sums(sums, weights, place);
    place.advance();
    softmax.store(problem, block.head, first_query, sums);
  }
};

template <class P>
DEVICE void attention_ring(const P& problem) {
  extern __shared__ __align__(1024) char shared[];
  using Kernel = RingAttention<P>;
  const Kernel kernel{problem, shared_address(shared)};
  release_dependents();
  if (threadIdx.x == 0) {
    problem.prefetch_maps();
    for (int i = 0; i < P::kSlots + 2; ++i)
      barrier_init(kernel.full(i), 1), barrier_init(kernel.empty(i), 4 * P::kConsumers);
    publish_barriers();
  }
  __syncthreads();  // The barriers exist.
  const int warp = __shfl_sync(~0U, threadIdx.x / 32, 0);
  if (warp / 4 == P::kConsumers) {
    give_up_registers<P::kProducerRegisters>();
    wait_for_dependencies();
    if (warp % 4 == 0) kernel.produce();
  } else {
    take_registers<P::kConsumerRegisters>();
    wait_for_dependencies();
    if (P::kTakesTurns && warp / 4 == P::kConsumers - 1) give_turn_to(0);
    typename Kernel::Place place;
    for (int round = 0; Kernel::index_in(round) < problem.blocks(); ++round)
      kernel.attend({problem, Kernel::index_in(round), problem.blocks()}, round, warp / 4, place);
    if (P::kTakesTurns && warp / 4 == 0) wait_for_turn(0);  // No barrier is left half passed.
    problem.tell_faults();                                  // Here for the same reason as in tma_ring.cuh.
  }
}

}  // namespace tenon::device
