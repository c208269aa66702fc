// Merges the sorted runs of kRun pairs in each kSpan slots (see sort_keys.cuh), and keeps the first `kept`. A thread
// takes one pair, and finds its rank by a binary search in each of the other runs.
#pragma once

#include "kernels/ordering/sort_keys.cuh"

namespace tenon::device {

template <class P>
DEVICE void sort_merge(const P& problem) {
  using Index = typename P::Index;
  using Entry = SortEntry<typename P::Key>;
  static_assert(!P::kFirst && P::kSpan % P::kRun == 0);

  release_dependents();
  // With the padding, threads can outnumber the elements of any tensor.
  const i64 thread = static_cast<i64>(blockIdx.x) * P::kThreads + threadIdx.x;
  const Index span = thread / P::kSpan, in_span = thread % P::kSpan;
  const Index row = span / problem.runs(), run = span % problem.runs(), start = run * P::kSpan;
  wait_for_dependencies();
  if (row >= problem.rows()) return;

  Entry entry = Entry::none();
  Index rank = in_span;
  if (in_span < problem.slots() - start) {
    const auto* const pairs = problem.source(row) + 2 * start;
    const Index own = in_span / P::kRun, present = (problem.slots() - start) / P::kRun;
    entry = {static_cast<u32>(start + in_span), pairs[2 * in_span]};
    rank = in_span % P::kRun;
    for (Index other = 0; other < lesser<Index>(P::kSpan / P::kRun, present); ++other) {
      if (other == own) continue;
      Index low = 0, high = P::kRun;
      while (low < high) {
        const Index middle = (low + high) / 2;
        const auto key = pairs[2 * (other * P::kRun + middle)];
        if (key < entry.key || (key == entry.key && other < own))
          low = middle + 1;
        else
          high = middle;
      }
      rank += low;
    }
  }
  if (rank < problem.kept()) store_entry(problem, row, run, rank, entry);
}

}  // namespace tenon::device
