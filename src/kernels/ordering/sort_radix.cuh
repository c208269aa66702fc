// The first `kept` of each kSpan slots (see sort_keys.cuh), where they are few of many and keys have 32 bits. A block
// takes a span and holds its keys in registers.
//
// A key with the slot after it is a number that no other entry has. Histograms of those numbers' digits, from the top
// down, find the last that is kept. The entries up to it are then listed in any order, and each finds its rank by
// counting those that precede it.
#pragma once

#include "kernels/ordering/sort_keys.cuh"

namespace tenon::device {

template <class P>
DEVICE void sort_radix(const P& problem) {
  using Index = typename P::Index;
  constexpr int kLanes = P::kLoadLanes, kHeld = divide_up(P::kSpan, P::kThreads * kLanes) * kLanes;
  constexpr int kDigits = 6, kBins = 256;
  static_assert(sizeof(typename P::Key) == 4 && kHeld * P::kThreads <= 1 << 16 && P::kMostKept <= P::kThreads);
  struct Cut {
    u32 digit, before, within;
  };
  __shared__ u32 counts[kDigits * kBins];
  __shared__ Cut cut;
  __shared__ u32 listed;
  __shared__ u64 numbers[P::kMostKept];

  release_dependents();
  const Index block = blockIdx.x, row = block % problem.rows(), run = block / problem.rows();
  const Index start = run * P::kSpan;
  const int length = lesser<Index>(problem.slots() - start, P::kSpan), kept = problem.kept(), lane = threadIdx.x % 32;
  for (int i = threadIdx.x; i < kDigits * kBins; i += P::kThreads) counts[i] = 0;
  if (threadIdx.x == 0) listed = 0;
  wait_for_dependencies();

  const auto slot_of = [](int i) -> int { return (i / kLanes * P::kThreads + threadIdx.x) * kLanes + i % kLanes; };
  u32 keys[kHeld];
#pragma unroll
  for (int i = 0; i < kHeld; i += kLanes) {
    Vec<u32, kLanes> loaded = {};
    if (slot_of(i) < length) loaded = load_keys(problem, row, start + slot_of(i));
#pragma unroll
    for (int j = 0; j < kLanes; ++j) keys[i + j] = slot_of(i) < length ? loaded.at[j] : ~0U;
  }
  __syncthreads();  // The counts are zeros.

  // The last entry that is kept has these digits so far, and is the `wanted`-th that does.
  u32 key_digits = 0, key_mask = 0, slot_digits = 0, slot_mask = 0, wanted = kept;
#pragma unroll 1
  for (int digit = 0; digit < kDigits; ++digit) {
    u32* const bins = counts + digit * kBins;
    const bool in_key = digit < 4;
    const int shift = 8 * ((in_key ? 3 : kDigits - 1) - digit);
#pragma unroll
    for (int i = 0; i < kHeld; ++i)
      if ((keys[i] & key_mask) == key_digits && (slot_of(i) & slot_mask) == slot_digits)
        atomicAdd(bins + ((in_key ? keys[i] : slot_of(i)) >> shift) % kBins, 1U);
    __syncthreads();  // The digit's histogram is whole.
    if (threadIdx.x < 32) {
      u32 own[kBins / 32], total = 0;
#pragma unroll
      for (int i = 0; i < kBins / 32; ++i) total += own[i] = bins[lane * (kBins / 32) + i];
      u32 through = total;
#pragma unroll
      for (int distance = 1; distance < 32; distance *= 2)
        if (const u32 earlier = __shfl_up_sync(~0U, through, distance); lane >= distance) through += earlier;
      u32 before = through - total;
#pragma unroll
      for (int i = 0; i < kBins / 32; before += own[i++])
        if (before < wanted && wanted <= before + own[i]) cut = {u32(lane * (kBins / 32) + i), before, own[i]};
    }
    __syncthreads();  // The cut is written.
    if (in_key)
      key_digits |= cut.digit << shift, key_mask |= (kBins - 1U) << shift;
    else
      slot_digits |= cut.digit << shift, slot_mask |= (kBins - 1U) << shift;
    wanted -= cut.before;
    if (wanted == cut.within) break;
  }
#pragma unroll
  for (int i = 0; i < kHeld; ++i)
    if (const u32 key = keys[i] & key_mask;
        key < key_digits || (key == key_digits && (slot_of(i) & slot_mask) <= slot_digits))
      numbers[atomicAdd(&listed, 1U)] = u64{keys[i]} << 16 | slot_of(i);
  __syncthreads();  // The entries are listed.

  // A team of adjacent threads shares the counting for one entry.
  constexpr int kTeam = 4 * P::kMostKept <= P::kThreads ? 4 : 2 * P::kMostKept <= P::kThreads ? 2 : 1;
  const int entry = threadIdx.x / kTeam;
  if (threadIdx.x / 32 * 32 / kTeam >= kept) return;
  const u64 own = numbers[lesser(entry, kept - 1)];
  int rank = 0;
#pragma unroll 8
  for (int other = threadIdx.x % kTeam; other < kept; other += kTeam) rank += numbers[other] < own;
#pragma unroll
  for (int distance = 1; distance < kTeam; distance *= 2) rank += __shfl_xor_sync(~0U, rank, distance);
  const int slot = own & 0xFFFF;
  if (entry < kept && threadIdx.x % kTeam == 0)
    store_entry(problem, row, run, rank, {slot < length ? static_cast<u32>(start + slot) : kNoSlot, u32(own >> 16)});
}

}  // namespace tenon::device
