// The first `kept` of each kSpan slots (see sort_keys.cuh), by a bitonic network. A block takes a span, padded to kSize
// entries, a power of two. A thread holds adjacent entries in registers, and meets another thread's by a shuffle or, if
// that is in another warp, through shared memory.
#pragma once

#include "kernels/ordering/sort_keys.cuh"

namespace tenon::device {

template <class P>
DEVICE void sort_bitonic(const P& problem) {
  using Index = typename P::Index;
  using Entry = SortEntry<typename P::Key>;
  constexpr u32 kSize = P::kSize, kHeld = kSize / P::kThreads;
  static_assert(kHeld >= 2 && kSize % P::kLoadLanes == 0);
  __shared__ Entry entries[kSize];

  release_dependents();
  const Index block = blockIdx.x, row = block % problem.rows(), run = block / problem.rows();
  const Index start = run * P::kSpan, end = lesser(problem.slots(), start + P::kSpan);
  wait_for_dependencies();
#pragma unroll
  for (int i = threadIdx.x * P::kLoadLanes; i < P::kSize; i += P::kThreads * P::kLoadLanes) {
    const bool inside = start + i < end;
    Vec<typename P::Key, P::kLoadLanes> keys = {};
    if (inside) keys = load_keys(problem, row, start + i);
#pragma unroll
    for (int lane = 0; lane < P::kLoadLanes; ++lane)
      entries[i + lane] = inside ? Entry{static_cast<u32>(start + i + lane), keys.at[lane]} : Entry::none();
  }
  __syncthreads();  // All entries are written.

  Entry held[kHeld];
#pragma unroll
  for (u32 i = 0; i < kHeld; ++i) held[i] = entries[i * P::kThreads + threadIdx.x];

  // Pieces of `length` are sorted upwards and downwards in turn, so that each two are a bitonic sequence.
  const u32 first = threadIdx.x * kHeld;
#pragma unroll 1
  for (u32 length = 2; length <= kSize; length *= 2) {
#pragma unroll 1
    for (u32 apart = length / 2 / kHeld; apart > 0; apart /= 2) {
      Entry others[kHeld];
      if (apart >= 32) {
        __syncthreads();  // The entries have been read.
#pragma unroll
        for (u32 i = 0; i < kHeld; ++i) entries[i * P::kThreads + threadIdx.x] = held[i];
        __syncthreads();  // The entries are written.
#pragma unroll
        for (u32 i = 0; i < kHeld; ++i) others[i] = entries[i * P::kThreads + (threadIdx.x ^ apart)];
      } else {
#pragma unroll
        for (u32 i = 0; i < kHeld; ++i)
          others[i] = {__shfl_xor_sync(~0U, held[i].slot, apart), __shfl_xor_sync(~0U, held[i].key, apart)};
      }
      const bool keeps_first = ((threadIdx.x & apart) == 0) == ((first & length) == 0);
#pragma unroll
      for (u32 i = 0; i < kHeld; ++i)
        if (others[i].precedes(held[i]) == keeps_first) held[i] = others[i];
    }
#pragma unroll
    for (u32 apart = kHeld / 2; apart > 0; apart /= 2)
#pragma unroll
      for (u32 i = 0; i < kHeld; ++i) {
        if ((i & apart) != 0 || apart >= length) continue;
        const Entry low = held[i], high = held[i | apart];
        if (high.precedes(low) == (((first + i) & length) == 0)) held[i] = high, held[i | apart] = low;
      }
  }
#pragma unroll
  for (u32 i = 0; i < kHeld; ++i)
    if (first + i < problem.kept()) store_entry(problem, row, run, first + i, held[i]);
}

}  // namespace tenon::device
