// Picks, from all the ways to run all the kernels' cases, the few that the emulator has time for.
#pragma once

#include <string>
#include <vector>

#include "kernels/rig.h"

namespace tenon::testing {

/// A case as the tasks of one GPU.
struct Lowered {
  const Case* source;
  Target target;
  Schedule schedule;
};

/// One way to run a case.
struct HostAttempt {
  const Lowered* lowered;
  std::vector<Candidate> candidates;  ///< One for each group.
};

/// The names of the device headers, such as "gemm_mma", that define a kernel for a GPU other than Hopper.
std::vector<std::string> portable_kernels();

/// Attempts that between them run `kernel` on every case that it takes, in every tile shape, and in every element type
/// on each of sm_75, sm_80 and sm_120. Other tasks get their generic kernels. Cases that would take long are left out.
/// With TENON_TEST_ALL_CANDIDATES, every combination.
std::vector<HostAttempt> attempts_with(const std::string& kernel);

HostAttempt generic_attempt(const Lowered& lowered);
/// Any candidate for each group, and a generic one only where there is no other.
HostAttempt random_attempt(const Lowered& lowered, Dice& dice);

}  // namespace tenon::testing
