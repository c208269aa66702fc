// A norm of a few long rows, such as the planes or groups of one large image, would keep only a few blocks busy. Its
// statistics are therefore gathered line by line and then over the lines, and a map applies them.
#include <algorithm>

#include "kernels/rows/reduced_axes.h"
#include "kernels/task/entries.h"

namespace tenon {
namespace {

// A block takes about as long over this many elements as the four further kernels do.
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

}  // namespace

std::vector<Task> norm_subtasks(Task task, const Target& target, const Allocate& allocate) {
  const Norm norm = std::get<Norm>(task.op);
  const View x = task.inputs[0];
  ReducedAxes axes(x, norm.axes);
  std::erase_if(axes.reduced, [&](int axis) { return is_one(x.shape[axis]); });
  if (!norm.center || !starves(x, axes, target)) return {task};

  const int across = axes.reduced.front();
  std::vector<int> along = norm.axes;
  std::erase(along, across);
  const Expr result = Expr::input(0, task.result);
  std::vector<Task> subtasks;
  const auto mean = [&](const View& input, const std::vector<int>& over, const Expr& epilogue,
                        const View* about = nullptr) {
    Shape shape = input.shape;
    for (const int axis : over) shape[axis] = 1;
    Task reduce = {.op = Reduce{Reduction::kMean, over},
                   .inputs = {input},
                   .epilogue = epilogue,
                   .result = task.result,
                   .output = allocate(task.result, shape, dense_strides(shape, memory_order(x.shape, x.strides)))};
    if (about) reduce.center = reduce.add_input(*about);
    return subtasks.emplace_back(std::move(reduce)).output;
  };
  const View center = mean(mean(x, along, result), {across}, result);
  const View factor = mean(mean(x, along, result, &center), {across},
                           result.like(1) / apply(ScalarOp::kSqrt, result + result.like(norm.epsilon)));

  const int first = static_cast<int>(task.sides.size()) + 1;
  task.sides.insert(task.sides.end(), {x, center, factor});
  const Expr normal = (cast(Expr::input(first, x.dtype), task.result) - Expr::input(first + 1, task.result)) *
                      Expr::input(first + 2, task.result);
  subtasks.push_back(as_map(std::move(task), normal));
  return subtasks;
}

}  // namespace tenon
