#include "runtime/edges.h"

#include <algorithm>
#include <functional>
#include <utility>

namespace tenon {
namespace {

/// Keeps the cost linear in the number of steps. An implied edge that the search does not reach stays, harmlessly.
constexpr int kMostVisitsPerStep = 4096;

class Reducer {
 public:
  explicit Reducer(size_t count) : visited_in_(count, 0) {}

  /// Those of `candidates` that no other one of them already waits for.
  std::vector<int> reduce(std::vector<int> candidates, const std::vector<std::vector<int>>& edges) {
    if (candidates.size() < 2) return candidates;
    std::sort(candidates.begin(), candidates.end(), std::greater());
    ++search_;
    int visits = 0;
    std::vector<int> kept;
    std::vector<int> pending;
    for (const int candidate : candidates) {
      if (!visit(candidate)) continue;
      kept.push_back(candidate);
      pending.assign(1, candidate);
      while (!pending.empty() && visits++ < kMostVisitsPerStep) {
        const int node = pending.back();
        pending.pop_back();
        for (const int earlier : edges[node])
          if (earlier >= candidates.back() && visit(earlier)) pending.push_back(earlier);
      }
    }
    return kept;
  }

 private:
  /// False if this search has been there.
  bool visit(int node) { return std::exchange(visited_in_[node], search_) != search_; }

  std::vector<int> visited_in_;
  int search_ = 0;
};

}  // namespace

std::vector<std::vector<int>> edges_between(std::span<const Step> steps, std::span<const int> running) {
  std::vector<std::vector<int>> edges;
  // What waiting for each step comes to: its own place if it runs, and otherwise all that it would have waited for.
  std::vector<std::vector<int>> stands_for(steps.size());
  Reducer reducer(running.size());
  for (int step = 0; edges.size() < running.size(); ++step) {
    std::vector<int> after;
    for (const int dependency : steps[step].dependencies)
      after.insert(after.end(), stands_for[dependency].begin(), stands_for[dependency].end());
    after = reducer.reduce(std::move(after), edges);
    if (running[edges.size()] == step) {
      stands_for[step] = {static_cast<int>(edges.size())};
      edges.push_back(std::move(after));
    } else {
      stands_for[step] = std::move(after);
    }
  }
  return edges;
}

}  // namespace tenon
