// Greedy non-maximum suppression: kept[row, :] = the positions of the boxes that overlap no earlier kept box, then -1.
// A team takes one row, kTeam boxes at a time, each member holding one. They first test their boxes against all that
// are kept so far. Then the first that survives is kept, the others test against it, and so on until none is left.
#pragma once

#include "kernels/device/team.cuh"

namespace tenon::device {

struct Box {
  float top, left, bottom, right;

  DEVICE float area() const { return (bottom - top) * (right - left); }
  DEVICE bool overlaps(const Box& other, float threshold) const {
    const float height = lesser(bottom, other.bottom) - greater(top, other.top);
    const float width = lesser(right, other.right) - greater(left, other.left);
    if (height <= 0 || width <= 0) return false;
    const float shared = height * width;
    return shared / (area() + other.area() - shared) > threshold;
  }
};

template <class P>
DEVICE void suppress(const P& problem) {
  using Index = typename P::Index;
  using Threads = Team<P::kThreads, P::kTeam, true>;
  // Rows take different numbers of turns, so a team with barriers needs the block to itself. It also has to span
  // several warps: only then does `reduce` hold a barrier.
  static_assert(P::kTeam == 1 || (P::kTeam == P::kThreads && P::kTeam > 32));

  release_dependents();
  const Index row = static_cast<Index>(blockIdx.x) * Threads::kPerBlock + Threads::in_block();
  const int member = Threads::member();
  wait_for_dependencies();
  if (row >= problem.rows()) return;

  const auto box_at = [&](Index i) {
    return Box{problem.corner(row, i, 0), problem.corner(row, i, 1), problem.corner(row, i, 2),
               problem.corner(row, i, 3)};
  };
  const auto within = [](i64 count, Index size) {
    return static_cast<Index>(greater<i64>(lesser<i64>(count, size), 0));
  };
  const Index candidates = within(problem.candidates(row), problem.length());
  const Index most = within(problem.most(), problem.places());
  const float threshold = problem.threshold();

  Index count = 0;
  for (Index first = 0; first < candidates && count < most; first += P::kTeam) {
    bool alive = first + member < candidates;
    const Box box = box_at(alive ? first + member : first);
    for (Index i = 0; i < count && alive; ++i)
      alive = !box.overlaps(box_at(static_cast<Index>(problem.kept(row, i))), threshold);
    while (count < most) {
      // The turn that finds no survivor is also the barrier between this round's stores and the next round's loads.
      Vec<int, 1> winner = {{alive ? member : P::kTeam}};
      Threads::reduce(winner, [](int a, int b) { return lesser(a, b); });
      if (winner.at[0] == P::kTeam) break;
      if (member == winner.at[0]) problem.kept(row, count) = first + member;
      ++count;
      alive = alive && member != winner.at[0] && !box.overlaps(box_at(first + winner.at[0]), threshold);
    }
  }
  for (Index i = count + member; i < problem.places(); i += P::kTeam) problem.kept(row, i) = -1;
}

}  // namespace tenon::device
