// Non-maximum suppression as ir/ops.h defines it: what its kernels share, and the generic one, where a thread takes a
// row. That thread finds the next kPicked candidates with each pass over the row.
#pragma once

#include "ir/suppress_math.h"
#include "kernels/device/common.cuh"

namespace tenon::device {

using suppression::kNoKey;

/// One row of the problem. Make it only after wait_for_dependencies().
template <class P>
struct SuppressRow {
  using Index = typename P::Index;
  using Box = typename P::Box;

  const P& problem;
  Index row;
  float limit = Box::limit_for(static_cast<float>(problem.overlap()));
  Index most = within_places(static_cast<double>(problem.most()));
  bool agnostic = problem.agnostic() != 0;

  DEVICE Index within_places(double count) const {
    return count >= problem.places() ? problem.places() : count >= 0 ? static_cast<Index>(count) : 0;
  }
  DEVICE int class_at(Index position) const { return problem.class_at(row, position); }
  DEVICE float score_at(Index position, int its_class) const {
    return problem.score(row, position, lesser<Index>(its_class, problem.score_columns() - 1));
  }
  /// kNoKey if the position is no candidate.
  DEVICE u64 key_at(Index position) const {
    const int its_class = class_at(position);
    return its_class < 0 ? kNoKey : suppression::key_of(score_at(position, its_class), static_cast<u32>(position));
  }
  /// Only boxes of one group suppress one another.
  DEVICE int group_at(Index position) const { return agnostic ? 0 : class_at(position); }
  DEVICE Box box_at(Index position) const { return problem.box(row, position); }
  DEVICE i64& kept(Index place) const { return problem.kept(row, place); }
};

template <class P>
DEVICE void suppress(const P& problem) {
  using Index = typename P::Index;
  constexpr int kPicked = 64;

  release_dependents();
  const Index row_number = thread_in_grid<P>();
  wait_for_dependencies();
  if (row_number >= problem.rows()) return;
  const SuppressRow<P> row = {problem, row_number};

  Index count = 0, taken = 0;
  const auto is_suppressed = [&](u64 key) {
    const auto box = row.box_at(static_cast<u32>(key));
    const int group = row.group_at(static_cast<u32>(key));
    const auto by = [&](Index other) {
      return row.group_at(other) == group && box.overlaps(row.box_at(other), row.limit);
    };
    for (Index i = 0; i < (P::kGreedy ? count : problem.length()); ++i)
      if (P::kGreedy ? by(static_cast<Index>(row.kept(i))) : row.key_at(i) < key && by(i)) return true;
    return false;
  };

  u64 picked[kPicked];
  int size = kPicked;
  for (u64 lower = 0; size == kPicked && count < row.most && taken < P::kMostCandidates;) {
    size = 0;
    for (Index position = 0; position < problem.length(); ++position) {
      const u64 key = row.key_at(position);
      if (key < lower || key >= (size == kPicked ? picked[kPicked - 1] : kNoKey)) continue;
      int slot = size < kPicked ? size++ : kPicked - 1;
      for (; slot > 0 && picked[slot - 1] > key; --slot) picked[slot] = picked[slot - 1];
      picked[slot] = key;
    }
    for (int i = 0; i < size && count < row.most && taken < P::kMostCandidates; ++i, ++taken) {
      if (!is_suppressed(picked[i])) row.kept(count++) = static_cast<u32>(picked[i]);
      lower = picked[i] + 1;
    }
  }
  for (; count < problem.places(); ++count) row.kept(count) = -1;
}

}  // namespace tenon::device
