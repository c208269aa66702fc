// The scan of scan.cuh by teams of whole warps, which read x once. A warp takes kItems * 32 neighbouring loads, and a
// team's make a tile. With kLevels == 0 a team goes through its row tile by tile; otherwise a block takes one tile and
// looks back at what earlier blocks have published.
//
// They publish in a tree of radix 32: slot i of level l is the total of the i-th group of 32^l tiles. The tiles before
// tile t are then covered by as many slots on each level as that digit of t says. No total waits for a running prefix,
// so there is no chain through the grid, and floats are combined in the same order in every run. A block waits only for
// blocks of lower numbers, which the GPU starts first.
#pragma once

#include "kernels/device/bits.cuh"
#include "kernels/ordering/scan.cuh"

namespace tenon::device {

/// Inclusive.
template <class P, class T>
DEVICE T scan_warp(T value) {
#pragma unroll
  for (int distance = 1; distance < 32; distance *= 2) {
    const T earlier = static_cast<T>(__shfl_up_sync(~0U, value, distance));
    if (threadIdx.x % 32 >= distance) value = P::combine(earlier, value);
  }
  return value;
}

template <class T>
DEVICE T from_lane(T value, int lane) {
  return static_cast<T>(__shfl_sync(~0U, value, lane));
}

/// One row's tree, as one tile sees it. Its words start as zero. Each holds 32 bits of a total under a flag, so a word
/// is complete in itself and needs no fence. Whole warps call the methods.
template <class P>
struct TileTree {
  using Index = typename P::Index;
  using T = typename P::Result;
  static constexpr int kWords = sizeof(T) > 4 ? 2 : 1;

  volatile u64* words;
  Index tiles;
  Index tile;

  DEVICE int digit(int level) const { return (tile >> 5 * level) % 32; }

  DEVICE volatile u64* own_slot(int level) const {
    Index start = 0;
    for (int below = 0; below < level; ++below) start += (tiles >> 5 * below) + 1;
    return words + (start + (tile >> 5 * level)) * kWords;
  }

  /// The total of the slots before this tile's in their group of 32.
  DEVICE T total_before(int level) const {
    const int lane = threadIdx.x % 32;
    T value = P::identity();
    if (lane < digit(level)) {
      volatile u64* const slot = own_slot(level) - (digit(level) - lane) * kWords;
      u64 bits = 0;
#pragma unroll
      for (int i = 0; i < kWords; ++i) {
        u64 word = slot[i];
        for (; word == 0; word = slot[i]) __nanosleep(20);
        bits |= (word & 0xFFFFFFFF) << 32 * i;
      }
      value = from_bits<T>(static_cast<Bits<T>>(bits));
    }
    return from_lane(scan_warp<P>(value), 31);
  }

  /// Publishes the tile's total, and that of each group which the tile ends.
  DEVICE void publish(T total) const {
    for (int level = 0;; ++level) {
      if (threadIdx.x % 32 < kWords)
        own_slot(level)[threadIdx.x % 32] = 1ULL << 32 | static_cast<u32>(u64{to_bits(total)} >> threadIdx.x % 32 * 32);
      __syncwarp();  // Only for speed: the store is on its way before any lane starts to wait.
      if (level + 1 == P::kLevels || digit(level) != 31) return;
      total = P::combine(total_before(level), total);
    }
  }
};

/// Gives every thread the total of the row's earlier tiles. One warp publishes while one per level waits.
template <class P, class T>
DEVICE T look_back(const TileTree<P>& tree, T total) {
  static_assert(P::kTeam == P::kThreads && P::kLevels < P::kThreads / 32);
  __shared__ T parts[P::kLevels];
  const int warp = threadIdx.x / 32;
  if (warp == P::kLevels) tree.publish(total);
  if (warp < P::kLevels) {
    const T part = tree.total_before(warp);
    if (threadIdx.x % 32 == 0) parts[warp] = part;
  }
  __syncthreads();  // All parts are written.
  T before = parts[P::kLevels - 1];
#pragma unroll
  for (int level = P::kLevels - 2; level >= 0; --level) before = P::combine(before, parts[level]);
  return before;
}

/// Scans the tile that starts at `start`. `before_tile` gets the tile's total, and gives that of all earlier tiles.
template <class P, class BeforeTile>
DEVICE void scan_tile(const P& problem, typename P::Index row, typename P::Index start, BeforeTile before_tile) {
  using T = typename P::Result;
  constexpr int kWarps = P::kTeam / 32, kStride = 32 * P::kLanes;
  const int lane = threadIdx.x % 32, warp = threadIdx.x % P::kTeam / 32;
  const typename P::Index first = start + warp * P::kItems * kStride + lane * P::kLanes;

  ScanValues<P> items[P::kItems];
#pragma unroll
  for (int i = 0; i < P::kItems; ++i) items[i] = load_steps(problem, row, first + i * kStride);
  T total = P::identity();
#pragma unroll
  for (ScanValues<P>& item : items) {
    const T through_lane = scan_warp<P>(scan_lanes<P>(item, P::identity()));
    const T earlier = static_cast<T>(__shfl_up_sync(~0U, through_lane, 1));
    const T before = lane == 0 ? total : P::combine(total, earlier);
#pragma unroll
    for (T& value : item.at) value = P::combine(before, value);
    total = P::combine(total, from_lane(through_lane, 31));
  }

  T before_warp = P::identity();
  if constexpr (kWarps > 1) {
    __shared__ T totals[kWarps];
    if constexpr (P::kLevels == 0) __syncthreads();  // The previous tile's totals have been read.
    if (lane == 0) totals[warp] = total;
    __syncthreads();  // All totals are written.
    const T through_warp = scan_warp<P>(lane < kWarps ? totals[lane] : P::identity());
    total = from_lane(through_warp, kWarps - 1);
    const T earlier = from_lane(through_warp, greater(warp - 1, 0));
    if (warp > 0) before_warp = earlier;
  }
  const T before = P::combine(before_tile(total), before_warp);
#pragma unroll
  for (int i = 0; i < P::kItems; ++i) store_steps(problem, row, first + i * kStride, before, items[i]);
}

template <class P>
DEVICE void scan_tiles(const P& problem) {
  using Index = typename P::Index;
  using T = typename P::Result;
  constexpr int kTile = P::kTeam * P::kItems * P::kLanes;
  static_assert(P::kTeam == 32 || P::kTeam == P::kThreads, "a team that leaves must miss no barrier");

  release_dependents();
  wait_for_dependencies();
  if constexpr (P::kLevels > 0) {
    const Index tiles = divide_up(problem.columns(), kTile), block = blockIdx.x, row = block / tiles;
    const TileTree<P> tree = {problem.tree(row), tiles, block % tiles};
    scan_tile(problem, row, tree.tile * kTile, [&](T total) { return look_back(tree, total); });
  } else {
    const Index row = static_cast<Index>(blockIdx.x) * (P::kThreads / P::kTeam) + threadIdx.x / P::kTeam;
    if (row >= problem.rows()) return;
    typename P::Carry carry = P::identity();
    for (Index start = 0; start < problem.columns(); start += kTile)
      scan_tile(problem, row, start, [&](T total) {
        const T before = static_cast<T>(carry);
        carry = P::carry_on(carry, total);
        return before;
      });
  }
}

}  // namespace tenon::device
