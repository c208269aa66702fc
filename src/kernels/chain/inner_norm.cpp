#include "kernels/chain/inner_norm.h"

#include <algorithm>

namespace tenon {

std::optional<AxisGroups> norm_groups(const Group& group, std::span<const int> row_axes, int column_axis) {
  const Task& task = group.tasks[1];
  const View &x = task.inputs[0], &made = group.tasks[0].output;
  const std::vector<int>& axes = std::get<Norm>(task.op).axes;
  if (axes.size() != 1 || task.result != DType::kF32 || size_of(task.output.dtype) < 2 || x.offset != made.offset ||
      x.shape[axes[0]] != made.shape[column_axis] || x.strides[axes[0]] != made.strides[column_axis] ||
      elementwise_sides(task).size() > 2 ||
      std::ranges::any_of(task.sides, [&](const View& side) { return group.is_inner(side); }))
    return std::nullopt;
  std::vector<int> rows = axis_range(0, x.rank());
  std::erase(rows, axes[0]);
  if (runs_of(x, rows) != runs_of(made, row_axes)) return std::nullopt;
  return AxisGroups{{"at.row", rows}, {"at.column", axes}};
}

void write_inner_norm(KernelWriter& writer, const Task& task, const EpilogueForm& form) {
  const Norm& norm = std::get<Norm>(task.op);
  write_epilogue(writer, task, form);
  writer.constant("kCenter", norm.center);
  writer.line(format("static DEVICE Result epsilon() {{ return {}; }}", literal(task.result, norm.epsilon, 0)));
}

}  // namespace tenon
