// Fusion of two primitives, where a kernel exists for the pair and is the quicker.
#pragma once

#include <functional>
#include <span>

#include "compiler/schedule.h"
#include "kernels/task/candidate.h"

namespace tenon {

/// Two tasks of a schedule, of which the second alone reads what the first writes, and the joined task that does both.
struct Join {
  size_t first = 0;
  size_t second = 0;
  Task task;
};

/// Those that have a kernel, by their second task.
std::vector<Join> possible_joins(const Schedule& schedule, const Target& target);

/// Gives one launch for each task, with its `expected_us`.
using ChooseKernels = std::function<std::vector<Launch>(std::span<const Task>)>;

/// Chooses kernels for all tasks and possible joins in one call, and makes the joins that save time. Gives a launch for
/// each task that the schedules then have.
std::vector<Launch> choose_and_join(std::span<Schedule* const> schedules, const Target& target,
                                    const ChooseKernels& choose);

}  // namespace tenon
