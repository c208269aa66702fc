#pragma once

#include <memory>
#include <string>
#include <vector>

#include "engine/plan.h"
#include "ir/ops.h"
#include "kernels/task/view.h"

namespace tenon {

/// The work of one kernel: a primitive, and an elementwise epilogue on its result.
struct Task {
  /// A Map here stands for no primitive: the epilogue does everything. Never a view or a concatenation.
  Op op;
  /// The primitive's. A bias is here only if it can be packed; any other is added by the epilogue.
  std::vector<View> inputs;
  /// As a Map's expression, whose input 0 is the primitive's result and whose input i + 1 is `sides[i]`.
  Expr epilogue;
  std::vector<View> sides;
  DType result = DType::kF32;  ///< The type that the primitive computes in.
  View output;
  std::vector<std::string> origins;
  /// An input that an earlier task fills with zeros and that no other task reads. The kernel may write over it.
  std::optional<int> scratch;
  int64_t span = 0;                  ///< For a stage of a Sort or an Attention: see stages.h.
  std::vector<std::string> remarks;  ///< For people: why it is a kernel of its own.
  /// Set in a *joined* task, whose kernel first does this one and keeps its output on the chip.
  std::shared_ptr<const Task> producer;

  /// Whether one of a joined task's inputs is a view of what its producer makes.
  bool is_produced(const View& input) const {
    return producer && !input.constant && input.buffer == producer->output.buffer;
  }
  bool is_scaled_product() const {
    return (std::holds_alternative<Conv>(op) || std::holds_alternative<MatMul>(op)) && inputs.size() == 4;
  }
};

/// The views that the task's kernel reads from memory, constants included.
std::vector<const View*> views_read_by(const Task& task);
/// A joined task's second half.
Task without_producer(Task task);

/// The epilogue with `value` in place of the primitive's result.
Expr with_result(const Expr& epilogue, const Expr& value);

/// Copies `from` to `to`, which has its shape, converting the elements.
Task copy_task(const View& from, const View& to);
/// The same, with a remark that gives its cause.
Task explained_copy(const View& from, const View& to, std::string_view cause);

/// The task's name, origins, arithmetic and traffic.
StepInfo describe(const Task& task);

}  // namespace tenon
