// What the held forms of sparse convolution share. Their gathered rows go straight into the tensor cores' registers.
//
// A block takes a stretch of rows in their own order, which is that of their cells. Adjacent rows have most of their
// neighbours in common, so the L1 cache serves most loads, where the other forms fetch each from the L2 cache.
//
// The depth is all taps' channels end to end, each tap's padded to whole 16-byte chunks, and a step is eight chunks. A
// thread loads whole chunks, though the instructions want words from four different ones, so the weights have their
// words in that order too. A step's weights are a slot: kTileColumns rows of 128 bytes, shuffled and swizzled.
// Shared memory holds kSlots slots, and then each warp's table of its rows' neighbours.
#pragma once

#include "kernels/device/product_tail.cuh"
#include "kernels/device/ptx_sm75.cuh"

namespace tenon::device {

/// A block's share of the rows below the count, in units that one team of warps makes at a time.
template <class P>
struct HeldShare {
  using Index = typename P::Index;
  static constexpr int kUnitRows = P::kThreads / 32 / P::kTeams * 16 * P::kBands;
  Index count, first;
  int units;

  /// After `wait_for_dependencies`.
  DEVICE explicit HeldShare(const P& problem) : count(greater<Index>(__shfl_sync(~0U, problem.live_rows(), 0), 0)) {
    const int all = divide_up(count, kUnitRows), each = divide_up(all, gridDim.x), before = blockIdx.x * each;
    first = Index(before) * kUnitRows, units = greater(lesser(all - before, each), 0);
  }
};

/// One warp's kBands bands of 16 rows.
template <class P>
struct HeldRows {
  using Index = typename P::Index;
  using Sums = Fragment<P, P::kTileColumns>;
  using Operands = u32[P::kBands][4][4];  ///< By band and by slice of 32 bytes.
  static constexpr int kRows = 16 * P::kBands, kSlotBytes = P::kTileColumns * 128;
  static constexpr int kSize = sizeof(typename P::Operand), kChunksPerTap = divide_up(P::kDepth * kSize, 16);
  static constexpr int kTableStart = P::kSlots * kSlotBytes;
  static constexpr int kTableEnd = kTableStart + P::kThreads / 32 * kRows * P::kTablePitch * 4;
  static_assert(P::kSteps == divide_up(P::kTaps * kChunksPerTap, 8) && kTableEnd <= P::kSharedBytes);

  using Chunk = Packed<u32, 4>;
  static constexpr int kTapsOfThread = kChunksPerTap % 8 == 0 ? 1 : 2;  ///< In a step.
  /// Of each of the thread's rows, two chunks. One whose row's start is negative stands for zeros, whatever it holds.
  struct Loaded {
    Chunk chunks[2 * P::kBands][2];
    i32 starts[2 * P::kBands][kTapsOfThread];
  };
  struct ChunkPlace {
    int tap, in_tap;
  };

  static DEVICE i32* table() {
    return reinterpret_cast<i32*>(dynamic_shared() + kTableStart) + threadIdx.x / 32 * kRows * P::kTablePitch;
  }

  /// Fills the table with the chunk of x at which each neighbour starts: -1 if it is no row, and from the count on.
  static DEVICE void look_up(const P& problem, Index first_row, Index count) {
    constexpr int kFours = divide_up(P::kTaps, 4), kPasses = divide_up(kFours * kRows, 32);
    constexpr int kTogether = lesser(kPasses, 7);
    // The shuffle keeps the compiler from holding this function's places in registers throughout the product.
    const u32 lane = __shfl_sync(~0U, threadIdx.x % 32, threadIdx.x % 32);
    __syncwarp();  // The last rows' table has been read.
#pragma unroll 1
    for (int first = 0; first < kPasses; first += kTogether) {
      decltype(problem.neighbours(0, 0)) fours[kTogether];
#pragma unroll
      for (int i = 0; i < kTogether; ++i) {
        const u32 item = (first + i) * 32 + lane;
        fours[i] = problem.neighbours(lesser<Index>(first_row + item / kFours, count - 1), item % kFours * 4);
      }
#pragma unroll
      for (int i = 0; i < kTogether; ++i) {
        const u32 item = (first + i) * 32 + lane;
        const int row = item / kFours;
        Packed<i32, 4> starts;
#pragma unroll
        for (int j = 0; j < 4; ++j) {
          const i32 source = fours[i].get(j);
          const bool is_real = first_row + row < count && source >= 0 && source < problem.sources();
          starts.at[j] = is_real ? static_cast<i32>(problem.row_offset(source) / (16 / kSize)) : -1;
        }
        if (row < kRows) store_packed(table() + row * P::kTablePitch + item % kFours * 4, starts);
      }
    }
    __syncwarp();  // The table is written.
  }

  /// Of the thread's first or second chunk of a step.
  static DEVICE ChunkPlace place_of(u32 step, int which) {
    const int own = threadIdx.x % 4;
    if constexpr (kChunksPerTap % 8 == 0)
      return {int(step / (kChunksPerTap / 8)), int(step % (kChunksPerTap / 8)) * 8 + own + 4 * which};
    if constexpr (8 % kChunksPerTap == 0)
      return {int(step) * (8 / kChunksPerTap) + own / kChunksPerTap + 4 * which / kChunksPerTap, own % kChunksPerTap};
    const u32 chunk = 8 * step + 4 * which + own;
    return {int(chunk / kChunksPerTap), int(chunk % kChunksPerTap)};
  }

  static DEVICE void load(const P& problem, u32 step, Loaded& loaded) {
#pragma unroll
    for (int i = 0; i < 2 * P::kBands * kTapsOfThread; ++i) {
      const int row = i / kTapsOfThread, which = i % kTapsOfThread, tap = place_of(step, which).tap;
      loaded.starts[row][which] = tap < P::kTaps ? table()[Sums::row_of(row) * P::kTablePitch + tap] : -1;
    }
#pragma unroll
    for (int i = 0; i < 4 * P::kBands; ++i) {
      const int row = i / 2, which = i % 2, first = which % kTapsOfThread;
      const i32 start = loaded.starts[row][first];
      const u32 chunk = u32(start) + place_of(step, first).in_tap;
      if (start >= 0)
        loaded.chunks[row][which] = (reinterpret_cast<const Chunk*>(problem.a()) + chunk)[4 * (which - first)];
    }
  }

  static DEVICE void arrange(const Loaded& loaded, u32 step, Operands& operands) {
    constexpr int kLastBytes = P::kDepth * kSize - 16 * (kChunksPerTap - 1);
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      // What pads a row of x may be anything, NaN included.
      const int which = i / 4, word = i % 4, bytes = greater(lesser(kLastBytes - 4 * word, 4), 0);
      const bool is_cut = bytes < 4 && place_of(step, which).in_tap == kChunksPerTap - 1;
      const u32 mask = is_cut ? (1U << bytes % 4 * 8) - 1 : ~0U;
#pragma unroll
      for (int row = 0; row < 2 * P::kBands; ++row)
        operands[row / 2][i / 2][i % 2 * 2 + row % 2] =
            loaded.chunks[row][which].at[word] & mask & ~u32(loaded.starts[row][which % kTapsOfThread] >> 31);
    }
  }

  /// Makes the rows from `first_row` on. `multiply(sums, operands, step, refill)` adds a step's products, and calls
  /// `refill()` once, where beginning the loads of a later step hides best.
  template <class Multiply>
  static DEVICE void make(const P& problem, Index first_row, Index count, Multiply multiply) {
    look_up(problem, first_row, count);
    Loaded ahead[P::kAhead] = {};
#pragma unroll
    for (int i = 0; i < P::kAhead; ++i) load(problem, i, ahead[i]);
    Sums sums[P::kBands];
#pragma unroll
    for (Sums& band : sums) band.start(problem, 0, 0);
    const auto take = [&](int step, Loaded& loaded) {
      Operands operands;
      arrange(loaded, step, operands);
      multiply(sums, operands, step, [&] { load(problem, step + P::kAhead, loaded); });
    };
    constexpr int kWholeRounds = P::kSteps / P::kAhead * P::kAhead;
#pragma unroll 1
    for (int first = 0; first < kWholeRounds; first += P::kAhead)
#pragma unroll
      for (int i = 0; i < P::kAhead; ++i) take(first + i, ahead[i]);
#pragma unroll
    for (int i = 0; i < P::kSteps - kWholeRounds; ++i) take(kWholeRounds + i, ahead[i]);
    ProductTail<Sums, P::kBands>().store(problem, sums,
                                         [&](int band) { return Corner<Index>{0, first_row + 16 * band, 0, count}; });
  }
};

}  // namespace tenon::device
