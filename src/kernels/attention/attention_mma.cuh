// y[head, query, column] = epilogue(softmax over key of (scale * q . k + mask) times v) on mma.sync, without storing
// the scores: the softmax's maximum and sum are updated tile by tile.
//
// q, k and v are 16-bit, with their last axis innermost and every line starting on 16 bytes. A block takes kBands * 16
// queries of one head for each of its warps. All its threads copy k and v, kKeys keys at a time, through a ring of
// kSlots slots. Lines in shared memory are padded by 16 bytes, which puts eight of them in different banks.
#pragma once

#include "kernels/attention/key_tiles.cuh"
#include "kernels/attention/running_softmax.cuh"
#include "kernels/device/copy_ring.cuh"

namespace tenon::device {

/// kLines lines of kLength elements in shared memory, with zeros up to a multiple of 16.
template <int kLines, int kLength, int kThreads>
struct LineTile {
  static constexpr int kSlices = divide_up(kLength, 16), kChunks = 2 * kSlices;
  static constexpr int kPitch = 16 * kChunks + 16, kBytes = kLines * kPitch;

  /// Lines from `count` on are zero.
  template <class T, class Index>
  static DEVICE void copy(u32 to, const T* first_line, Index stride, Index count) {
#pragma unroll
    for (int first = 0; first < kLines * kChunks; first += kThreads) {
      const int line = (first + threadIdx.x) / kChunks, chunk = (first + threadIdx.x) % kChunks;
      if (kLines * kChunks % kThreads != 0 && line >= kLines) break;
      const bool real = line < count && 8 * chunk < kLength;
      ChunkCopy copy;
      copy.begin(to + line * kPitch + 16 * chunk, first_line + (real ? line * stride + 8 * chunk : 0), real ? 16 : 0);
      copy.end();
    }
  }
};

template <class P>
DEVICE void attention_mma(const P& problem) {
  using Index = typename P::Index;
  using Operand = typename P::Operand;
  constexpr int kBands = P::kBands, kQueries = P::kThreads / 32 * kBands * 16, kGroups = P::kKeys / 16;
  using QTile = LineTile<kQueries, P::kDepth, P::kThreads>;
  using KTile = LineTile<P::kKeys, P::kDepth, P::kThreads>;
  using VTile = LineTile<P::kKeys, P::kColumns, P::kThreads>;
  using Softmax = RunningSoftmax<P>;
  constexpr int kSlotBytes = KTile::kBytes + VTile::kBytes;
  static_assert(QTile::kBytes + P::kSlots * kSlotBytes <= P::kSharedBytes);

  extern __shared__ __align__(128) char shared[];
  release_dependents();
  const u32 q_tile = shared_address(shared);
  const int lane = threadIdx.x % 32, warp_query = threadIdx.x / 32 * kBands * 16;
  const QueryBlock<P, kQueries> block(problem);
  const Index head = block.head, first_query = block.first_query;
  const bool has_queries = first_query + warp_query < problem.queries();
  wait_for_dependencies();
  QTile::copy(q_tile, problem.q(head) + first_query * problem.q_stride(), problem.q_stride(),
              problem.queries() - first_query);
  const KeyTiles<P> tiles(problem, block);
  const CopyRing<P::kSlots, kSlotBytes> ring{q_tile + QTile::kBytes, tiles.count};
  const auto fetch = [&](u32 slot, int tile) {
    const Index key = tiles.key_of(tile);
    KTile::copy(slot, problem.k(head) + key * problem.k_stride(), problem.k_stride(), problem.keys() - key);
    VTile::copy(slot + KTile::kBytes, problem.v(head) + key * problem.v_stride(), problem.v_stride(),
                problem.keys() - key);
  };
  ring.start(fetch);

  u32 q[kBands][QTile::kSlices][4];
  float sums[kBands][8 * VTile::kSlices] = {};
  Softmax softmax[kBands];

  const auto attend = [&](int tile, u32 k_tile, auto is_last) {
    constexpr bool kIsLast = decltype(is_last)::kValue;
    if (tile == 0)
#pragma unroll
      for (int i = 0; i < kBands * QTile::kSlices; ++i)
        load_matrices(q[i % kBands][i / kBands], q_tile + (warp_query + i % kBands * 16 + lane % 16) * QTile::kPitch +
                                                     i / kBands * 32 + lane / 16 * 16);
    const u32 v_tile = k_tile + KTile::kBytes;
    const Index first_key = tiles.key_of(tile);
    const int keys = kIsLast ? problem.keys() - first_key : P::kKeys;

    float scores[kBands][P::kKeys / 2] = {};
#pragma unroll
    for (int i = 0; i < KTile::kSlices * kGroups; ++i) {
      const int slice = i / kGroups, group = i % kGroups;
      if (16 * group >= keys) continue;
      u32 k[4];
      load_matrices(k,
                    k_tile + (16 * group + lane / 16 * 8 + lane % 8) * KTile::kPitch + 32 * slice + lane / 8 % 2 * 16);
#pragma unroll
      for (int j = 0; j < 2 * kBands; ++j)
        mma<Operand>(scores[j / 2] + 8 * group + j % 2 * 4, q[j / 2][slice], k[j % 2 * 2], k[j % 2 * 2 + 1]);
    }

#pragma unroll
    for (int band = 0; band < kBands; ++band) {
      Softmax::template mask<kIsLast>(problem, head, first_query + warp_query + 16 * band, first_key, scores[band],
                                      tiles.is_plain(tile));
      softmax[band].update(scores[band], sums[band]);
    }

#pragma unroll
    for (int group = 0; group < kGroups; ++group) {
      if (16 * group >= keys) continue;
      u32 weights[kBands][4];
#pragma unroll
      for (int band = 0; band < kBands; ++band) Softmax::round(scores[band], group, weights[band]);
#pragma unroll
      for (int slice = 0; slice < VTile::kSlices; ++slice) {
        u32 v[4];
        load_matrices_transposed(v, v_tile + (16 * group + lane % 16) * VTile::kPitch + 32 * slice + lane / 16 * 16);
#pragma unroll
        for (int j = 0; j < 2 * kBands; ++j)
          mma<Operand>(sums[j / 2] + 8 * slice + j % 2 * 4, weights[j / 2], v[j % 2 * 2], v[j % 2 * 2 + 1]);
      }
    }
  };
  const auto take_tile = [&](int tile, auto is_last) {
    ring.take(
        tile, tile % P::kSlots, fetch, [] {},
        [&](int offset, auto refill) {
          if constexpr (!decltype(is_last)::kValue) refill();  // Nothing follows the last.
          if (has_queries) attend(tile, ring.base + offset, is_last);
        });
  };
#pragma unroll 1
  for (int tile = 0; tile < ring.steps - 1; ++tile) take_tile(tile, Flag<false>{});
  take_tile(ring.steps - 1, Flag<true>{});
  if (!has_queries) return;

#pragma unroll
  for (int band = 0; band < kBands; ++band)
    softmax[band].store(problem, head, first_query + warp_query + 16 * band, sums[band]);
}

}  // namespace tenon::device
