// The first `kept` of each kSpan slots (see sort_keys.cuh), by one reduction each. A team of kTeam threads takes a
// span. Each member offers the first of its own slots, and only the one whose offer is taken reads its slots again.
#pragma once

#include "kernels/device/team.cuh"
#include "kernels/ordering/sort_keys.cuh"

namespace tenon::device {

template <class Threads, class Key>
DEVICE SortEntry<Key> first_in_team(SortEntry<Key> own) {
  const auto least = [](auto value) {
    Vec<decltype(value), 1> values = {value};
    Threads::reduce(values, [](auto a, auto b) { return lesser(a, b); });
    return values.at[0];
  };
  if constexpr (sizeof(Key) == 4) {
    const u64 both = least(u64{own.key} << 32 | own.slot);
    return {static_cast<u32>(both), static_cast<u32>(both >> 32)};
  } else {
    const Key key = least(own.key);
    return {least(own.key == key ? own.slot : kNoSlot), key};
  }
}

template <class P>
DEVICE void sort_select(const P& problem) {
  using Index = typename P::Index;
  using Entry = SortEntry<typename P::Key>;
  using Threads = Team<P::kThreads, P::kTeam, P::kAxisIsInner>;

  release_dependents();
  const Index team = static_cast<Index>(blockIdx.x) * Threads::kPerBlock + Threads::in_block();
  const Index row = team % problem.rows(), run = team / problem.rows();
  const bool active = run < problem.runs();  // Spare teams stay, for the barriers' sake.
  const Index first = active ? run * P::kSpan + Threads::member() * P::kLoadLanes : 0;
  const Index end = active ? lesser(problem.slots(), (run + 1) * P::kSpan) : 0;
  const auto first_of_own = [&](auto is_left) {
    Entry best = Entry::none();
#pragma unroll 8
    for (Index slot = first; slot < end; slot += P::kTeam * P::kLoadLanes) {
      const auto keys = load_keys(problem, row, slot);
#pragma unroll
      for (int lane = 0; lane < P::kLoadLanes; ++lane) {
        const Entry entry = {static_cast<u32>(slot + lane), keys.at[lane]};
        if (is_left(entry) && entry.precedes(best)) best = entry;
      }
    }
    return best;
  };
  wait_for_dependencies();

  Entry own = first_of_own([](const Entry&) { return true; });
#pragma unroll 1
  for (Index rank = 0; rank < problem.kept(); ++rank) {
    const Entry taken = first_in_team<Threads>(own);
    if (active && Threads::member() == 0) store_entry(problem, row, run, rank, taken);
    if (rank + 1 < problem.kept() && own.slot == taken.slot && taken.slot != kNoSlot)
      own = first_of_own([&](const Entry& entry) { return taken.precedes(entry); });
  }
}

}  // namespace tenon::device
