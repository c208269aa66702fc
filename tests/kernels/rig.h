// Runs a case's kernels with each buffer in an allocation of its own, which starts out as NaNs: reading padding spoils
// the result, and a stray access leaves its allocation.
#pragma once

#include <vector>

#include "compiler/schedule.h"
#include "kernels/cases.h"
#include "kernels/task/candidate.h"
#include "support/dice.h"

namespace tenon::testing {

using Memory = std::vector<std::vector<std::byte>>;

/// A variant without its count of slots, which follows from the problem.
std::string form_of(std::string variant);
/// Makes groups of the longest chains that have kernels, of which there must be one.
void join_all(Schedule& schedule, const Target& target);
/// Takes about two in three of the chains that have kernels, as some tuner might.
void join_at_random(Schedule& schedule, const Target& target, Dice& dice);
Step at_sizes(const Step& step, const Sizes& sizes);
/// Each buffer of the schedule, with the inputs filled in.
Memory starting_memory(const Graph& graph, const Schedule& schedule, const Sizes& sizes, const TensorMap& inputs);
/// Expects an output of `graph` to be `wanted`, to within the rounding of its type.
void expect_output(const Graph& graph, const std::string& name, const Tensor& actual, const Tensor& wanted);
/// The same of each output in `memory`.
void expect_outputs(const Graph& graph, const Schedule& schedule, const Memory& memory, const TensorMap& expected);

}  // namespace tenon::testing
