// y[head, query, column] = epilogue(softmax over key of (scale * q . k + mask) times v) on mma.sync, without storing
// the scores: the softmax's maximum and sum are updated tile by tile.
//
// q, k and v have their last axis innermost and every line starting on 16 bytes; float32 is multiplied as tf32. A block
// takes kBands * 16 queries of one head for each of its warps, and kColumns of the values' columns. All its threads
// copy k and v, kKeys keys at a time, through a ring of kSlots slots. Lines in shared memory are padded by 16 bytes,
// which puts eight of them in different banks.
#pragma once

#include "kernels/attention/key_tiles.cuh"
#include "kernels/attention/running_softmax.cuh"
#include "kernels/device/copy_ring.cuh"

namespace tenon::device {

/// kLines lines of kSlices times 32 bytes in shared memory.
template <int kLines, int kSlices, int kThreads>
struct LineTile {
  static constexpr int kChunks = 2 * kSlices, kPitch = 16 * kChunks + 16, kBytes = kLines * kPitch;

  /// Lines from `count` on are zero, as are elements from `length` on.
  template <class T, class Index>
  static DEVICE void copy(u32 to, const T* first_line, Index stride, Index count, int length) {
    constexpr int kInChunk = 16 / sizeof(T);
#pragma unroll(kLines* kChunks / kThreads > 16 ? 4 : 17)
    for (int first = 0; first < kLines * kChunks; first += kThreads) {
      const int line = (first + threadIdx.x) / kChunks, chunk = (first + threadIdx.x) % kChunks;
      if (kLines * kChunks % kThreads != 0 && line >= kLines) break;
      const bool real = line < count && kInChunk * chunk < length;
      const int bytes = length % kInChunk == 0 ? 16 : lesser(kInChunk, length - kInChunk * chunk) * int{sizeof(T)};
      ChunkCopy copy;
      copy.begin(to + line * kPitch + 16 * chunk, first_line + (real ? line * stride + kInChunk * chunk : 0),
                 real ? bytes : 0);
      copy.end();
    }
  }
};

/// sums += weights * values in tf32, for sixteen keys. The tensor cores want a thread's keys four apart, and the scores
/// left it neighbours, so it takes the values' lines in that order too.
template <int kPitch, int kBands, int kScores, int kSums>
DEVICE void add_values_in_tf32(float (&sums)[kBands][kSums], const float (&weights)[kBands][kScores], int group,
                               const char* values) {
  const int lane = threadIdx.x % 32;
#pragma unroll
  for (int eight = 2 * group; eight < 2 * group + 2; ++eight) {
    u32 left[kBands][4];
#pragma unroll
    for (int band = 0; band < kBands; ++band) {
#pragma unroll
      for (int i = 0; i < 4; ++i) left[band][i] = __float_as_uint(weights[band][4 * eight + i % 2 * 2 + i / 2]);
      round_to_tf32(left[band]);
    }
    const u32* const line = reinterpret_cast<const u32*>(values + (8 * eight + lane % 4 * 2) * kPitch) + lane / 4;
#pragma unroll
    for (int slice = 0; slice < kSums / 8; ++slice) {
      u32 v[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) v[i] = line[i % 2 * kPitch / 4 + 16 * slice + i / 2 * 8];
      round_to_tf32(v);
#pragma unroll
      for (int j = 0; j < 2 * kBands; ++j)
        mma<f32>(sums[j / 2] + 8 * slice + j % 2 * 4, left[j / 2], v[j % 2 * 2], v[j % 2 * 2 + 1]);
    }
  }
}

template <class P>
DEVICE void attention_mma(const P& problem) {
  using Index = typename P::Index;
  using Operand = typename P::Operand;
  constexpr bool kIsTf32 = kSame<Operand, f32>;
  constexpr int kBands = P::kBands, kQueries = P::kThreads / 32 * kBands * 16, kGroups = P::kKeys / 16;
  constexpr int kDepthSlices = divide_up(P::kDepth * int{sizeof(Operand)}, 32), kSixteens = divide_up(P::kColumns, 16);
  constexpr bool kHoldsQueries = kDepthSlices <= 8;
  using QTile = LineTile<kQueries, kDepthSlices, P::kThreads>;
  using KTile = LineTile<P::kKeys, kDepthSlices, P::kThreads>;
  using VTile = LineTile<P::kKeys, kSixteens * sizeof(Operand) / 2, P::kThreads>;
  using Softmax = RunningSoftmax<P>;
  constexpr int kSlotBytes = KTile::kBytes + VTile::kBytes;
  static_assert(QTile::kBytes + P::kSlots * kSlotBytes <= P::kSharedBytes);

  extern __shared__ __align__(128) char shared[];
  release_dependents();
  const u32 q_tile = shared_address(shared);
  const int lane = threadIdx.x % 32, warp_query = threadIdx.x / 32 * kBands * 16;
  const QueryBlock<P, kQueries> block(problem, blockIdx.x, gridDim.x);
  const int first_column = P::kSplitsColumns ? blockIdx.y * P::kColumns : 0;
  const Index head = block.head, first_query = block.first_query;
  const bool has_queries = first_query + warp_query < problem.queries();
  wait_for_dependencies();
  QTile::copy(q_tile, problem.q(head) + first_query * problem.q_stride(), problem.q_stride(),
              problem.queries() - first_query, P::kDepth);
  const KeyTiles<P> tiles(problem, block);
  const CopyRing<P::kSlots, kSlotBytes> ring{q_tile + QTile::kBytes, tiles.count};
  const auto fetch = [&](u32 slot, int tile) {
    const Index key = tiles.key_of(tile);
    KTile::copy(slot, problem.k(head) + key * problem.k_stride(), problem.k_stride(), problem.keys() - key, P::kDepth);
    VTile::copy(slot + KTile::kBytes, problem.v(head) + key * problem.v_stride() + first_column, problem.v_stride(),
                problem.keys() - key, lesser<int>(P::kColumns, problem.columns() - first_column));
  };
  ring.start(fetch);

  u32 q[kHoldsQueries ? kDepthSlices : 1][kBands][4];
  const auto load_queries = [&](int slice) {
#pragma unroll
    for (int band = 0; band < kBands; ++band) {
      u32(&own)[4] = q[kHoldsQueries ? slice : 0][band];
      load_matrices(own, q_tile + (warp_query + band * 16 + lane % 16) * QTile::kPitch + slice * 32 + lane / 16 * 16);
      if constexpr (kIsTf32) round_to_tf32(own);
    }
  };
  float sums[kBands][8 * kSixteens] = {};
  Softmax softmax[kBands];

  const auto attend = [&](int tile, u32 k_tile, auto is_last) {
    constexpr bool kIsLast = decltype(is_last)::kValue;
    if (kHoldsQueries && tile == 0)
#pragma unroll
      for (int slice = 0; slice < kDepthSlices; ++slice) load_queries(slice);
    const u32 v_tile = k_tile + KTile::kBytes;
    const Index first_key = tiles.key_of(tile);
    const int keys = kIsLast ? problem.keys() - first_key : P::kKeys;

    float scores[kBands][P::kKeys / 2] = {};
#pragma unroll
    for (int i = 0; i < kDepthSlices * kGroups; ++i) {
      const int slice = i / kGroups, group = i % kGroups;
      if (!kHoldsQueries && group == 0) load_queries(slice);
      if (16 * group >= keys) continue;
      u32 k[4];
      load_matrices(k,
                    k_tile + (16 * group + lane / 16 * 8 + lane % 8) * KTile::kPitch + 32 * slice + lane / 8 % 2 * 16);
      if constexpr (kIsTf32) round_to_tf32(k);
#pragma unroll
      for (int j = 0; j < 2 * kBands; ++j)
        mma<Operand>(scores[j / 2] + 8 * group + j % 2 * 4, q[kHoldsQueries ? slice : 0][j / 2], k[j % 2 * 2],
                     k[j % 2 * 2 + 1]);
    }

#pragma unroll
    for (int band = 0; band < kBands; ++band) {
      const float factor = Softmax::template mask<kIsLast>(problem, head, first_query + warp_query + 16 * band,
                                                           first_key, scores[band], tiles.is_plain(tile));
      softmax[band].update(scores[band], factor, sums[band]);
    }

#pragma unroll
    for (int group = 0; group < kGroups; ++group) {
      if (16 * group >= keys) continue;
      if constexpr (kIsTf32) {
        add_values_in_tf32<VTile::kPitch>(sums, scores, group, shared + (v_tile - q_tile));
      } else {
        u32 weights[kBands][4];
#pragma unroll
        for (int band = 0; band < kBands; ++band) Softmax::round(scores[band], group, weights[band]);
#pragma unroll
        for (int slice = 0; slice < kSixteens; ++slice) {
          u32 v[4];
          load_matrices_transposed(v, v_tile + (16 * group + lane % 16) * VTile::kPitch + 32 * slice + lane / 16 * 16);
#pragma unroll
          for (int j = 0; j < 2 * kBands; ++j)
            mma<Operand>(sums[j / 2] + 8 * slice + j % 2 * 4, weights[j / 2], v[j % 2 * 2], v[j % 2 * 2 + 1]);
        }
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
    softmax[band].store(problem, head, first_query + warp_query + 16 * band, sums[band], first_column);
}

}  // namespace tenon::device
