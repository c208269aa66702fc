// What the subtasks of a sort share. An element becomes an unsigned key whose ascending order is the order wanted.
// A subtask reads a row of x, or of the (key, position) pairs that the subtask before it wrote; a `slot` counts along
// that row. It writes sorted runs of pairs or, if it is the last, positions through the epilogue. Equal keys keep the
// order of their slots, which makes the sort stable. A row's last run is filled up with pairs that sort last.
#pragma once

#include "kernels/device/bits.cuh"

namespace tenon::device {

template <class P, class T>
DEVICE typename P::Key key_of(T value) {
  using Key = typename P::Key;
  constexpr Key kSign = Key{1} << (8 * sizeof(Key) - 1);
  Key key = to_bits(value);
  if constexpr (scalar::kIsFloat<T>) {
    // Subtracting gives both zeros one key.
    key = value != value ? (P::kNanIsLeast ? 0 : ~Key{0}) : key & kSign ? Key{0} - key : key | kSign;
  } else if constexpr (scalar::kIsSigned<T>) {
    key ^= kSign;
  }
  return P::kDescending ? ~key : key;
}

constexpr u32 kNoSlot = ~0U;

template <class Key>
struct alignas(2 * sizeof(Key)) SortEntry {
  u32 slot;
  Key key;

  static DEVICE SortEntry none() { return {kNoSlot, ~Key{0}}; }
  DEVICE bool precedes(const SortEntry& other) const {
    if constexpr (sizeof(Key) == 4) {
      return (u64{key} << 32 | slot) < (u64{other.key} << 32 | other.slot);
    } else {
      return key < other.key || (key == other.key && slot < other.slot);
    }
  }
};

/// kLoadLanes keys from `slot` on.
template <class P>
DEVICE Vec<typename P::Key, P::kLoadLanes> load_keys(const P& problem, typename P::Index row, typename P::Index slot) {
  Vec<typename P::Key, P::kLoadLanes> keys;
  if constexpr (P::kFirst) {
    const auto x = problem.load_x(row, slot);
#pragma unroll
    for (int lane = 0; lane < P::kLoadLanes; ++lane) keys.at[lane] = key_of<P>(x.get(lane));
  } else {
    keys.at[0] = problem.source(row)[2 * slot];
  }
  return keys;
}

template <class P>
DEVICE void store_entry(const P& problem, typename P::Index row, typename P::Index run, typename P::Index rank,
                        SortEntry<typename P::Key> entry) {
  using Key = typename P::Key;
  Key position = entry.slot == kNoSlot ? 0 : entry.slot;
  if constexpr (!P::kFirst)
    if (entry.slot != kNoSlot) position = problem.source(row)[2 * static_cast<typename P::Index>(entry.slot) + 1];
  if constexpr (P::kLast)
    finish_and_store(problem, {0, row, rank}, Vec<i64, 1>{static_cast<i64>(position)});
  else
    store_packed(problem.target(row) + 2 * (run * problem.kept() + rank), Packed<Key, 2>{{entry.key, position}});
}

}  // namespace tenon::device
