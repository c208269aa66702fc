#pragma once

#include <vector>

#include "kernels/task/task.h"

namespace tenon {

/// The work of one kernel: a task, or several whose results pass from one to the next on the chip. Whatever kernel does
/// it must give what its members' generic kernels give in their order.
struct Group {
  /// The members. No other task writes to the buffer of any but the last, unless the family `shares_buffer` or the
  /// group `joins`.
  std::vector<Task> tasks;
  /// The members before the last whose results are stored too, since something outside the group needs them.
  std::vector<size_t> also_stored;
  /// The first member writes one part of a buffer, and the second takes the others too, from memory.
  bool joins = false;

  bool is_lone() const { return tasks.size() == 1; }
  bool stores(size_t member) const;
  /// Whether the view is of what a member before the last makes, so that those after it need not load it.
  bool is_inner(const View& view) const;
  /// Whether the kernel reads any of this view of a member's from memory.
  bool loads(size_t member, const View& view) const;

  /// The views that the kernel reads from memory, constants included.
  std::vector<const View*> inputs() const;
  /// The views that it writes, the last member's first.
  std::vector<const View*> outputs() const;
};

/// The group's name, origins, arithmetic and traffic.
StepInfo describe(const Group& group);

}  // namespace tenon
