// The first `kept` of each kSpan slots (see sort_keys.cuh), by a bitonic network in shared memory. A block takes a
// span, padded to kSize entries. It sorts pieces of kPiece >= kept entries, then joins them two by two, dropping the
// later half each time. Both sizes are powers of two.
#pragma once

#include "kernels/device/sort_keys.cuh"

namespace tenon::device {

template <class P>
DEVICE void sort_bitonic(const P& problem) {
  using Index = typename P::Index;
  using Entry = SortEntry<typename P::Key>;
  constexpr u32 kSize = P::kSize, kPiece = P::kPiece;
  static_assert(kPiece >= 2 && kPiece <= kSize && kSize % P::kLoadLanes == 0);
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

  // In each of the pieces that start `apart` entries from one another, orders every entry whose bit `distance` is clear
  // with the one whose number differs by `flip`. Each entry is in one pair.
  const auto exchange = [&](u32 apart, u32 distance, u32 flip) {
    for (u32 pair = threadIdx.x; pair < kSize / apart * (kPiece / 2); pair += P::kThreads) {
      const u32 in_piece = pair % (kPiece / 2);
      const u32 low = pair / (kPiece / 2) * apart + 2 * in_piece - (in_piece & (distance - 1)), high = low ^ flip;
      const Entry a = entries[low], b = entries[high];
      if (b.precedes(a)) entries[low] = b, entries[high] = a;
    }
    __syncthreads();  // The round is complete.
  };
  for (u32 sorted = 1; sorted < kPiece; sorted *= 2) {
    exchange(kPiece, sorted, 2 * sorted - 1);
    for (u32 distance = sorted / 2; distance > 0; distance /= 2) exchange(kPiece, distance, distance);
  }
#pragma unroll
  for (u32 apart = 2 * kPiece; apart <= kSize; apart *= 2) {
    // The lesser of each entry and its mirror image in the next piece: the first half of both, as a bitonic sequence.
    for (u32 i = threadIdx.x; i < kSize / apart * kPiece; i += P::kThreads) {
      const u32 low = i / kPiece * apart + i % kPiece;
      const Entry other = entries[(low + apart / 2) ^ (kPiece - 1)];
      if (other.precedes(entries[low])) entries[low] = other;
    }
    __syncthreads();  // The round is complete.
    for (u32 distance = kPiece / 2; distance > 0; distance /= 2) exchange(apart, distance, distance);
  }
  for (int rank = threadIdx.x; rank < problem.kept(); rank += P::kThreads)
    store_entry(problem, row, run, rank, entries[rank]);
}

}  // namespace tenon::device
