// Fusion of several primitives, where a family has a kernel for their chain and it is the quicker.
#pragma once

#include <functional>
#include <span>

#include "compiler/schedule.h"
#include "kernels/task/families.h"

namespace tenon {

/// Lone tasks of a schedule that could become one group, in the place of the last.
struct Chain {
  std::vector<size_t> places;  ///< Ascending.
  Group group;
};

/// The chains of the schedule that the family's `members` match, by their last places.
std::vector<Chain> chains_matching(const Schedule& schedule, const Family& family);
/// Those of all families that have a candidate.
std::vector<Chain> possible_chains(const Schedule& schedule, const Target& target);

/// Makes groups of the chains that save time, the greatest saving first, and gives a launch for each group that the
/// schedule then has. `launches` has one for each lone task, and then one for each chain.
std::vector<Launch> take_quicker_chains(Schedule& schedule, std::span<Chain> chains, std::span<Launch> launches);

/// Gives one launch for each group, with its `expected_us`.
using ChooseKernels = std::function<std::vector<Launch>(std::span<const Group>)>;

/// Chooses kernels for all schedules' lone tasks and possible chains in one call, and takes the quicker chains.
std::vector<Launch> choose_groups(std::span<Schedule* const> schedules, const Target& target,
                                  const ChooseKernels& choose);

}  // namespace tenon
