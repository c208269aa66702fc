#include "compiler/updates.h"

#include <algorithm>

namespace tenon {
namespace {

bool is_dense_from_start(const View& view) {
  return is_same_place(view, {view.dtype, view.shape, row_major_strides(view.shape), 0, view.buffer});
}

/// The side that the map passes on, if it is a whole input that lies as the output does and is read in no other way.
std::optional<int> side_passed_on(const Schedule& schedule, const Task& task) {
  const Expr& formula = task.epilogue;
  const Expr& old = formula->kind == Expr::Kind::kSelect ? formula->operands[2] : formula;
  if (!std::holds_alternative<Map>(task.op) || old->kind != Expr::Kind::kInput || old->index == 0) return std::nullopt;
  const View &side = task.sides[old->index - 1], &output = task.output;
  if (side.constant || schedule.buffers[side.buffer].space != Address::Space::kInput || side.dtype != output.dtype ||
      side.shape != output.shape || !is_dense_from_start(side) || !is_dense_from_start(output))
    return std::nullopt;
  if (formula->kind != Expr::Kind::kSelect) return old->index - 1;
  const auto reads_input = [&](const TapeStep& step) {
    return (step.expr->kind == Expr::Kind::kInput || step.expr->kind == Expr::Kind::kFetch) &&
           task.sides[step.expr->index - 1].buffer == side.buffer;
  };
  for (const Expr& other : {formula->operands[0], formula->operands[1]})
    if (std::ranges::any_of(to_tape(other), reads_input)) return std::nullopt;
  return old->index - 1;
}

/// As the copy before a scatter is. The parts of a concatenation start after it.
bool is_written_over(const Schedule& schedule, const Task& copy) {
  return std::ranges::any_of(schedule.groups, [&](const Group& group) {
    const Task& task = group.tasks.front();
    return &task != &copy && task.output.buffer == copy.output.buffer &&
           (task.output.offset - product(copy.output.shape)).min() < 0;
  });
}

}  // namespace

std::vector<int> find_updates(Schedule& schedule, const Signature& signature) {
  std::vector<int> readers(schedule.buffers.size());
  for (const Group& group : schedule.groups)
    for (const View* view : group.inputs())
      if (!view->constant) ++readers[view->buffer];

  std::vector<int> updated;
  for (Group& group : schedule.groups) {
    Task& task = group.tasks.front();
    const Buffer& to = schedule.buffers[task.output.buffer];
    const std::optional<int> side = to.space == Address::Space::kOutput ? side_passed_on(schedule, task) : std::nullopt;
    if (!side) continue;
    const View& from = task.sides[*side];
    const Buffer& input = schedule.buffers[from.buffer];
    // Another reader of the input must find it as it was.
    if (product(from.shape) != product(signature.inputs[input.port].shape) ||
        (readers[from.buffer] > 1 && (task.epilogue->kind == Expr::Kind::kSelect || is_written_over(schedule, task))))
      continue;
    task.updated_side = side;
    updated.resize(signature.outputs.size(), -1);
    updated[to.port] = input.port;
  }
  return updated;
}

}  // namespace tenon
