// A norm of a few long rows, such as the planes or groups of one large image, would keep only a few blocks busy. Its
// statistics are therefore gathered line by line and then over the lines, and a map applies them.
#include <algorithm>

#include "compiler/stages.h"
#include "kernels/rows/reduced_axes.h"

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

std::vector<Task> norm_stages(Task task, const Target& target, const Allocate& allocate) {
  const Norm norm = std::get<Norm>(task.op);
  const View x = task.inputs[0];
  ReducedAxes axes(x, norm.axes);
  std::erase_if(axes.reduced, [&](int axis) { return is_one(x.shape[axis]); });
  if (!norm.center || !starves(x, axes, target)) return {task};

  const int across = axes.reduced.front();
  std::vector<int> along = norm.axes;
  std::erase(along, across);
  const Expr result = Expr::input(0, task.result);
  std::vector<Task> stages;
  const auto mean = [&](std::vector<View> inputs, const std::vector<int>& over, const Expr& epilogue) {
    Shape shape = inputs[0].shape;
    for (const int axis : over) shape[axis] = 1;
    View output = allocate(task.result, shape, dense_strides(shape, memory_order(x.shape, x.strides)));
    stages.push_back({.op = Reduce{Reduction::kMean, over},
                      .inputs = std::move(inputs),
                      .epilogue = epilogue,
                      .result = task.result,
                      .output = output});
    return output;
  };
  const View center = mean({mean({x}, along, result)}, {across}, result);
  const View factor = mean({mean({x, center}, along, result)}, {across},
                           result.like(1) / apply(ScalarOp::kSqrt, result + result.like(norm.epsilon)));

  const int first = static_cast<int>(task.sides.size()) + 1;
  task.sides.insert(task.sides.end(), {x, center, factor});
  const Expr normal = (cast(Expr::input(first, x.dtype), task.result) - Expr::input(first + 1, task.result)) *
                      Expr::input(first + 2, task.result);
  task.epilogue = with_result(task.epilogue, normal);
  task.op = Map{task.epilogue};
  task.inputs.clear();
  stages.push_back(std::move(task));
  return stages;
}

}  // namespace tenon
