#pragma once

#include <cstdint>
#include <random>
#include <vector>

namespace tenon::testing {

/// Draws that are the same with every standard library.
class Dice {
 public:
  explicit Dice(uint64_t seed) : engine_(seed) {}

  uint64_t seed() { return engine_(); }
  /// Both ends included.
  int64_t between(int64_t low, int64_t high) { return low + static_cast<int64_t>(engine_() % (high - low + 1)); }
  int below(int64_t count) { return static_cast<int>(between(0, count - 1)); }
  bool one_in(int count) { return below(count) == 0; }
  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[below(std::ssize(choices))];
  }
  std::vector<int> permutation(int count) {
    std::vector<int> perm;
    for (int i = 0; i < count; ++i) perm.insert(perm.begin() + below(i + 1), i);
    return perm;
  }

 private:
  std::mt19937_64 engine_;
};

}  // namespace tenon::testing
