#pragma once

#include <cstdint>
#include <cstdlib>
#include <numeric>
#include <random>
#include <regex>
#include <vector>

#include "base/error.h"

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

/// The first `count` seeds, or with TENON_TEST_SEEDS=FIRST..LAST those.
inline std::vector<int> test_seeds(int count) {
  int first = 0;
  if (const char* const text = std::getenv("TENON_TEST_SEEDS")) {
    std::cmatch ends;
    if (!std::regex_match(text, ends, std::regex(R"((\d{1,6})\.\.(\d{1,6}))")) ||
        std::stoi(ends[1]) > std::stoi(ends[2]))
      fail(ErrorCode::kInvalidArgument, "TENON_TEST_SEEDS is such as 100..199, not {}", quote(text));
    first = std::stoi(ends[1]), count = std::stoi(ends[2]) - first + 1;
  }
  std::vector<int> seeds(count);
  std::iota(seeds.begin(), seeds.end(), first);
  return seeds;
}

}  // namespace tenon::testing
