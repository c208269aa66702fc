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

/// What a chain saves. `launches` has one for each lone task, and then one for each chain.
double saving_us(std::span<const Chain> chains, std::span<const Launch> launches, size_t chain);
/// The launches that will run, in their order, if the chains that save time are taken, the greatest saving first.
std::vector<size_t> quickest_launches(std::span<const Chain> chains, std::span<const Launch> launches);
/// Gives the schedule the groups of those launches, and moves them out.
std::vector<Launch> take_quicker_chains(Schedule& schedule, std::span<Chain> chains, std::span<Launch> launches);

/// Gives one launch for each group, with its `expected_us`.
using ChooseKernels = std::function<std::vector<Launch>(std::span<const Group>)>;

/// May change the launches of the first schedule's lone tasks and chains, before the chains are taken.
using ReviseKernels = std::function<void(std::span<const Chain>, std::span<Launch>)>;

/// Chooses kernels for all schedules' lone tasks and possible chains in one call, and takes the quicker chains.
std::vector<Launch> choose_groups(std::span<Schedule* const> schedules, const Target& target,
                                  const ChooseKernels& choose, const ReviseKernels& revise = {});

}  // namespace tenon
