// The table of families, which is all that the compiler and the tuner know of any kernel.
#pragma once

#include <span>
#include <string_view>

#include "kernels/task/candidate.h"
#include "kernels/task/group.h"

namespace tenon {

template <class... Primitives>
bool is_one_of(const Op& op) {
  return (std::holds_alternative<Primitives>(op) || ...);
}

/// One row of the table.
struct Family {
  std::string_view name;
  /// What it matches: a test for each member's primitive, in a chain where each has the result of the one before as
  /// its first input. For a map, that is the side input that is made last.
  std::vector<bool (*)(const Op&)> members;
  /// Adds the candidates that it has for such a group, or none.
  void (*offer)(const Group&, const Target&, Candidates&) = nullptr;
  /// The forms that it needs a task's inputs in. It sees only their types and shapes, and which are constants.
  std::vector<OperandForm> (*forms)(const Task&, const Target&) = nullptr;
  /// Cuts a task into those of several kernels. One that writes over an earlier one's result also has it as an input,
  /// which orders the two, and nothing else reads it between them.
  std::vector<Task> (*subtasks)(Task, const Target&, const Allocate&) = nullptr;
  /// An earlier row which, where it has candidates, always has a quicker one.
  std::string_view yields_to;
  /// Its kernels can also store an inner result, and have one as a side input, as a residual is.
  bool branches = false;
  /// If the members are no chain: for each but the last, the input of the last that it makes.
  std::vector<int> feeds;
  /// Its members may write parts of one concatenation. Each must then read only the part of the one before.
  bool shares_buffer = false;
  /// The member before the last is a map beside the chain: it comes right after the one before, which the last reads
  /// too.
  bool taps = false;
  bool joins = false;  ///< It takes a group that `joins`.
};

std::span<const Family> families();

/// The lowest estimate first. A lone task has exactly one generic candidate. Other groups have no such one, and perhaps
/// none at all.
Candidates candidates_for(const Group& group, const Target& target);
/// What every candidate must agree with: the members' generic kernels, in order.
std::vector<Launch> reference_launches(const Group& group, const Target& target);
Launch generic_launch(const Task& task, const Target& target);

/// Those of the first family that asks for any.
std::vector<OperandForm> operand_forms(const Task& task, const Target& target);
/// The tasks that do this one, in their order: itself, unless its family cuts it up, or none if its output is empty.
std::vector<Task> subtasks_of(Task task, const Target& target, const Allocate& allocate);

}  // namespace tenon
