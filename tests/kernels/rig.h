// Runs a case's kernels with each buffer in an allocation of its own, which starts out as NaNs: reading padding spoils
// the result, and a stray access leaves its allocation.
#pragma once

#include <vector>

#include "compiler/schedule.h"
#include "kernels/cases.h"
#include "kernels/task/candidate.h"

namespace tenon::testing {

using Memory = std::vector<std::vector<std::byte>>;

/// A variant without its count of slots, which follows from the problem.
std::string form_of(std::string variant);
/// Makes groups of the longest chains that have kernels, of which there must be one.
void join_all(Schedule& schedule, const Target& target);
/// Each buffer of the schedule, with the inputs filled in.
Memory starting_memory(const Graph& graph, const Schedule& schedule, const TensorMap& inputs);
/// Expects the outputs in `memory` to be `expected`, to within the rounding of their types.
void expect_outputs(const Graph& graph, const Schedule& schedule, const Memory& memory, const TensorMap& expected);

}  // namespace tenon::testing
