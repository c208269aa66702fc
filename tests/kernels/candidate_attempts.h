// Picks among the candidates of the kernels' cases, for the tests that compile them and those that run them on a GPU.
#pragma once

#include <deque>

#include "kernels/rig.h"
#include "tune/kernel_store.h"

namespace tenon::testing {

/// One way to run a case.
struct Attempt {
  size_t case_index;
  const Schedule* schedule;
  std::vector<Launch> launches;
  std::string variants;
};

/// Up to `per_case` attempts at each case, always with the forms that have been tried least so far.
std::vector<Attempt> attempts_at(const std::vector<Case>& cases, const Target& target, size_t per_case,
                                 std::deque<Schedule>& schedules);
KernelStore compile_all(const std::vector<Attempt>& attempts, const Target& target);

/// With TENON_TEST_CASE, only those whose names have that text.
std::vector<Case> asked_of(std::vector<Case> cases);
std::vector<Case> every_nth(std::vector<Case> cases, size_t n, size_t first);
/// Turing's tensor cores lack the other types.
std::vector<Case> in_float16(std::vector<Case> cases);

}  // namespace tenon::testing
