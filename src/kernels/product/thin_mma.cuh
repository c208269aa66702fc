// A matrix product of so few rows that its time goes into reading the weights, as in a classifier or a step of
// decoding.
//
// A block makes 16 rows by kTileColumns, and its warps share out the depth. Both operands go straight to registers, 16
// adjacent bytes a thread: the tensor cores do not mind the order of the depth as long as it is the same in both. The
// weights have shuffled columns, and are fetched while earlier kernels still run. With kMakesRows every block first
// works out the norm or the map that gives the rows, into shared memory.
#pragma once

#include "kernels/device/product_tail.cuh"
#include "kernels/device/split_depth.cuh"
#include "kernels/product/thin_weights.cuh"
#include "kernels/rows/norm.cuh"

namespace tenon::device {

template <int kThreads, class P>
DEVICE void map_in_block(const P& map) {
  const int elements = map.count() * map.depth();
#pragma unroll 4
  for (int first = threadIdx.x * P::kLanes; first < elements; first += kThreads * P::kLanes)
    finish_and_store(map, {0, first / map.depth(), first % map.depth()}, Vec<typename P::Result, P::kLanes>{});
}

/// Sums in which a pair of eights of columns lie as the 16 rows of one instruction, and 8 rows as its columns.
template <int kEights>
struct TurnedSums {
  float sum[kEights / 2][4] = {};

  template <class Sums>
  DEVICE void add_to(Sums& upright) const {
    const int row = threadIdx.x % 32 / 4;
#pragma unroll
    for (int i = 0; i < 2 * kEights; ++i) {
      const int eight = i / 2, holder = (threadIdx.x % 4 * 2 + i % 2) * 4 + row / 2;
      const float* const pair = sum[eight / 2] + eight % 2 * 2;
      const float even = __shfl_sync(~0U, pair[0], holder), odd = __shfl_sync(~0U, pair[1], holder);
      upright.sum[4 * eight + i % 2] += row % 2 == 0 ? even : odd;
    }
  }
};

template <class P>
DEVICE void thin_mma(const P& problem) {
  using Sums = Fragment<P, P::kTileColumns>;
  using Weights = ThinWeights<P>;
  // A step is one chunk for each of a row's four threads, and a round is kAhead steps for each warp.
  constexpr int kWarps = P::kThreads / 32, kEights = P::kTileColumns / 8, kRoundChunks = kWarps * P::kAhead * 4;
  constexpr int kRounds = divide_up(P::kChunks, kRoundChunks), kSpread = Weights::kSpread;
  const int warp = threadIdx.x / 32, own_chunk = warp * P::kAhead * 4 + threadIdx.x % 4;

  release_dependents();
  const auto at = problem.tile(blockIdx.x);
  Weights weights;
#pragma unroll
  for (int step = 0; step < P::kAhead; ++step) weights.load(problem, at.column, step, own_chunk + 4 * step);
  if constexpr (P::kLooksAhead)
    if (threadIdx.x == 0) prefetch_next_weights(problem);
  Sums sums[1];
  if (warp == 0)
    sums[0].start(problem, 0, at.column);
  else
    sums[0].clear();
  wait_for_dependencies();
  const auto corner = [&](int) { return Corner<typename P::Index>{0, at.row, at.column, problem.rows()}; };
  ProductTail<Sums, 1, sizeof(typename Sums::AllSides) <= 64> tail;
  if (warp == 0) tail.load_sides(problem, corner);
  if constexpr (P::kMakesRows) {
    if constexpr (P::kNormed)
      norm(problem.maker());
    else
      map_in_block<P::kThreads>(problem.maker());
    __syncthreads();  // The rows are written.
  }

  // With decoded weights the tensor cores are the limit. As the left operand of up to 8 rows they take half as many
  // instructions.
  constexpr bool kTurned = P::kCodeBits > 0 && P::kHalves == 1 && kEights % 2 == 0;
  TurnedSums<kTurned ? kEights : 2> turned;
#pragma unroll 1
  for (int round = 0; round < kRounds; ++round) {
    const int first = own_chunk + round * kRoundChunks;
    Chunk a[P::kAhead * kSpread][2] = {};
#pragma unroll
    for (int i = 0; i < P::kAhead * kSpread * P::kHalves; ++i) {
      const int place = i / P::kHalves, chunk = first + place / kSpread * 4;
      const auto row = at.row + Sums::row_of(i % P::kHalves);
      if (chunk < P::kChunks && row < problem.rows())
        a[place][i % P::kHalves] = reinterpret_cast<const Chunk*>(problem.a(row))[chunk * kSpread + place % kSpread];
    }
#pragma unroll
    for (int place = 0; place < P::kAhead * kSpread; ++place) {
      const int step = place / kSpread;
      const Chunk(&two)[2] = a[place];
      u32 rows[2][4] = {{two[0].at[0], two[1].at[0], two[0].at[1], two[1].at[1]},
                        {two[0].at[2], two[1].at[2], two[0].at[3], two[1].at[3]}};
      if constexpr (kSame<typename P::Operand, f32>) round_to_tf32(rows[0]), round_to_tf32(rows[1]);
#pragma unroll
      for (int j = 0; j < kEights; j += kTurned ? 2 : 1) {
        const Chunk b = weights.get(step, j, place % kSpread);
#pragma unroll
        for (int k = 0; k < 4; k += 2) {
          if constexpr (kTurned) {
            const Chunk next = weights.get(step, j + 1, place % kSpread);
            mma<f16>(turned.sum[j / 2], {b.at[k], next.at[k], b.at[k + 1], next.at[k + 1]}, two[0].at[k],
                     two[0].at[k + 1]);
          } else {
            mma<typename P::Operand>(sums[0].sum + 4 * j, rows[k / 2], b.at[k], b.at[k + 1]);
          }
        }
      }
      if (kRounds > 1 && place % kSpread == kSpread - 1)
        weights.load(problem, at.column, step, first + kRoundChunks + 4 * step);
    }
  }

  if constexpr (kTurned) turned.add_to(sums[0]);
  if (SplitDepth<Sums, 1, kWarps, 32>::gather(sums, warp, dynamic_shared())) tail.store(problem, sums, corner);
}

}  // namespace tenon::device
