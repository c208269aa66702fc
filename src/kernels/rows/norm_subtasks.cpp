// A norm of a few long rows, such as the planes or groups of one large image, would keep only a few blocks busy. Its
// statistics are therefore gathered line by line and then over the lines, and a map applies them. That reads it twice.
#include <algorithm>

#include "kernels/rows/reduced_axes.h"
#include "kernels/task/entries.h"

namespace tenon {
namespace {

// A block takes about as long over this many elements as the two further kernels do.
constexpr int64_t kMostElementsPerBlock = 65536;
constexpr int64_t kLeastLines = 8;

bool starves(const View& x, const ReducedAxes& axes, const Target& target) {
  if (axes.reduced.empty() || x.shape[axes.reduced.front()].typical() < kLeastLines) return false;
  const int64_t lines = x.shape[axes.reduced.front()].typical(), depth = axes.depth.typical();
  // Rows that are neighbours in memory share a block, or else their sectors.
  const int64_t rows_per_block = axes.depth_is_inner ? 1 : 32 / size_of(x.dtype);
  return depth > lines && depth * rows_per_block >= kMostElementsPerBlock &&
         2 * axes.count.typical() < rows_per_block * target.multiprocessors;
}

View with_first_axis(View view) {
  view.shape.insert(view.shape.begin(), 1), view.strides.insert(view.strides.begin(), 0);
  return view;
}

/// The means, or the variances, of what `gives_moments`.
View moment_of(View both, int which) {
  both.offset = both.offset + both.strides[0] * which;
  both.shape.erase(both.shape.begin()), both.strides.erase(both.strides.begin());
  return both;
}

/// The axes of a line. Where a group's channels lie between those of other groups, each channel has lines of its own,
/// so that neighbouring threads read neighbouring bytes.
std::vector<int> axes_of_line(const View& x, const ReducedAxes& axes) {
  std::vector<int> line(axes.reduced.begin() + 1, axes.reduced.end());
  const std::vector<Run> runs = runs_of(x, line);
  if (axes.depth_is_inner && runs.size() > 1 && runs.front().size.max() * size_of(x.dtype) < 128) line.pop_back();
  return line;
}

}  // namespace

std::vector<Task> norm_subtasks(Task task, const Target& target, const Allocate& allocate) {
  const Norm norm = std::get<Norm>(task.op);
  const View x = task.inputs[0];
  ReducedAxes axes(x, norm.axes);
  std::erase_if(axes.reduced, [&](int axis) { return is_one(x.shape[axis]); });
  if (!norm.center || axes.depth.min() == 0 || !starves(x, axes, target)) return {task};

  const Expr result = Expr::input(0, task.result);
  const auto moments_of = [&](const View& input, std::vector<int> over, const Expr& epilogue) {
    const View lifted = with_first_axis(input);
    Shape shape = lifted.shape;
    for (int& axis : over) shape[++axis] = 1;
    std::ranges::sort(over);
    std::vector<int> order = memory_order(lifted.shape, lifted.strides);
    std::erase(order, 0);
    order.insert(order.begin(), 0);
    shape[0] = 2;
    return Task{.op = Reduce{Reduction::kMean, over},
                .inputs = {lifted},
                .epilogue = epilogue,
                .result = task.result,
                .output = allocate(task.result, shape, dense_strides(shape, order)),
                .gives_moments = true};
  };
  const Task lines = moments_of(x, axes_of_line(x, axes), result);
  const Expr inverse_root = result.like(1) / apply(ScalarOp::kSqrt, result + result.like(norm.epsilon));
  Task whole = moments_of(moment_of(lines.output, 0), norm.axes,
                          select(Expr::index(0) < Expr::integer(1), result, inverse_root));
  whole.variances = whole.add_input(with_first_axis(moment_of(lines.output, 1)));
  const View center = moment_of(whole.output, 0), factor = moment_of(whole.output, 1);

  const int first = static_cast<int>(task.sides.size()) + 1;
  task.sides.insert(task.sides.end(), {x, center, factor});
  const Expr normal = (cast(Expr::input(first, x.dtype), task.result) - Expr::input(first + 1, task.result)) *
                      Expr::input(first + 2, task.result);
  return {lines, whole, as_map(std::move(task), normal)};
}

}  // namespace tenon
