// y = epilogue(), where one input lies in memory along `row` and y lies along `column`. A block reads a tile of that
// input along its rows, turns it in shared memory, and runs the epilogue along the columns, so that both sides of the
// copy use whole sectors.
#pragma once

#include "kernels/device/common.cuh"

namespace tenon::device {

template <class P>
DEVICE void transpose(const P& problem) {
  using In = typename P::In;
  using Chunk = Packed<In, P::kInLanes>;
  constexpr int kRowChunks = P::kTileRows / P::kInLanes, kColumnChunks = P::kTileColumns / P::kLanes;
  constexpr int kLoads = kRowChunks * P::kTileColumns / P::kThreads,
                kStores = kColumnChunks * P::kTileRows / P::kThreads;
  static_assert(kLoads >= 1 && kStores >= 1);
  // Threads that read one row take columns kLanes apart; this spreads those over the banks.
  const auto cell = [](int row, int column) {
    constexpr int kUnit = greater<int>(P::kInLanes, 4 / sizeof(In));
    return column * P::kTileRows + (row ^ column / P::kLanes * kUnit % P::kTileRows);
  };
  __shared__ __align__(16) In tile[P::kTileRows * P::kTileColumns];

  release_dependents();
  const auto corner = problem.tile(blockIdx.x);
  wait_for_dependencies();
  Chunk chunks[kLoads];
#pragma unroll
  for (int i = 0; i < kLoads; ++i) {
    const int item = i * P::kThreads + threadIdx.x;
    const auto row = corner.row + item % kRowChunks * P::kInLanes, column = corner.column + item / kRowChunks;
    if (row < problem.rows() && column < problem.columns())
      chunks[i] = __builtin_bit_cast(Chunk, problem.load_x({corner.batch, row, column}));
  }
#pragma unroll
  for (int i = 0; i < kLoads; ++i) {
    const int item = i * P::kThreads + threadIdx.x;
    store_packed(tile + cell(item % kRowChunks * P::kInLanes, item / kRowChunks), chunks[i]);
  }
  __syncthreads();  // The tile is written.
#pragma unroll
  for (int i = 0; i < kStores; ++i) {
    const int item = i * P::kThreads + threadIdx.x, row = item / kColumnChunks,
              column = item % kColumnChunks * P::kLanes;
    const typename P::At at = {corner.batch, corner.row + row, corner.column + column};
    if (at.row >= problem.rows() || at.column >= problem.columns()) continue;
    auto sides = problem.load_sides(at);
    sides.staged = load_gathered<P::kLanes>(tile, [&](int lane) { return cell(row, column + lane); });
    problem.store(at, problem.finish(at, sides, {}));
  }
}

}  // namespace tenon::device
