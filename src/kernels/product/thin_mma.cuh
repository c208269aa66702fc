// A matrix product of so few rows that its time goes into reading the weights, as in a classifier's last layers.
//
// A block makes 16 rows by kTileColumns, and its warps share out the depth. Both operands go straight to registers, 16
// adjacent bytes a thread: the tensor cores do not mind the order of the depth as long as it is the same in both. The
// weights are [column, depth] with shuffled columns, and the first of them load while earlier kernels still run.
#pragma once

#include "kernels/device/product_tail.cuh"
#include "kernels/device/ptx_sm75.cuh"
#include "kernels/device/split_depth.cuh"

namespace tenon::device {

template <class P>
DEVICE void thin_mma(const P& problem) {
  using Chunk = Packed<u32, 4>;
  using Sums = Fragment<P, P::kTileColumns>;
  // A step is one chunk for each of a row's four threads, and a round is kAhead steps for each warp.
  constexpr int kWarps = P::kThreads / 32, kEights = P::kTileColumns / 8, kRoundChunks = kWarps * P::kAhead * 4;
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32, own_chunk = warp * P::kAhead * 4 + lane % 4;

  release_dependents();
  const auto at = problem.tile(blockIdx.x);
  const Chunk* const weights = reinterpret_cast<const Chunk*>(problem.b()) + (at.column + lane / 4) * P::kChunks;
  Chunk b[P::kAhead][kEights];
  const auto load_weights = [&](int first) {
#pragma unroll
    for (int i = 0; i < P::kAhead * kEights; ++i) {
      const int chunk = first + i / kEights * 4;
      b[i / kEights][i % kEights] =
          chunk < P::kChunks ? load_once(weights + i % kEights * 8 * P::kChunks + chunk) : Chunk{};
    }
  };
  load_weights(own_chunk);
  Sums sums[1];
  if (warp == 0)
    sums[0].start(problem, 0, at.column);
  else
    sums[0].clear();
  wait_for_dependencies();

#pragma unroll 1
  for (int round = 0; round < divide_up(P::kChunks, kRoundChunks); ++round) {
    const int first = own_chunk + round * kRoundChunks;
    if (round > 0) load_weights(first);
    Chunk a[P::kAhead][2];
#pragma unroll
    for (int i = 0; i < 2 * P::kAhead; ++i) {
      const int chunk = first + i / 2 * 4;
      const auto row = at.row + Sums::row_of(i % 2);
      a[i / 2][i % 2] = {};
      if (chunk < P::kChunks && row < problem.rows())
        a[i / 2][i % 2] = reinterpret_cast<const Chunk*>(problem.a(row))[chunk];
    }
#pragma unroll
    for (int i = 0; i < 2 * P::kAhead; ++i) {
      const int step = i / 2, word = i % 2 * 2;
      const u32 rows[4] = {a[step][0].at[word], a[step][1].at[word], a[step][0].at[word + 1], a[step][1].at[word + 1]};
#pragma unroll
      for (int j = 0; j < kEights; ++j)
        mma<typename P::Operand>(sums[0].sum + 4 * j, rows, b[step][j].at[word], b[step][j].at[word + 1]);
    }
  }

  if (!SplitDepth<Sums, 1, kWarps, 32>::gather(sums, warp, dynamic_shared())) return;
  ProductTail<Sums, 1>().store(problem, sums,
                               [&](int) { return Corner<typename P::Index>{0, at.row, at.column, problem.rows()}; });
}

}  // namespace tenon::device
