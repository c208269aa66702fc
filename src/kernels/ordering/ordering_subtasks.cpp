#include <algorithm>

#include "base/arithmetic.h"
#include "base/error.h"
#include "ir/builder.h"
#include "kernels/ordering/ordering.h"
#include "kernels/task/entries.h"

namespace tenon {
namespace {

Task convert_task(const View& from, const View& to) {
  return map_task(cast(Expr::input(1, from.dtype), computed_type(to.dtype)), {from}, to);
}

/// A dense buffer whose axes are in the order of those of `model`.
View allocate_like(const View& model, DType dtype, const Shape& shape, const Allocate& allocate) {
  return allocate(dtype, shape, dense_strides(shape, memory_order(model.shape, model.strides)));
}

Task in_place_scatter(const Task& task, const View& target, const View& indices) {
  Scatter scatter = std::get<Scatter>(task.op);
  scatter.reduction = scatter.reduction.value_or(Reduction::kMax);  // The last update has the greatest position.
  return {.op = scatter,
          .inputs = {target, indices},
          .epilogue = Expr::input(0, target.dtype),
          .result = target.dtype,
          .output = target};
}

/// Finds the last update that names each place, then has each element fetch its own. So no two threads race to write
/// an element, whatever its size.
std::vector<Task> replacing_subtasks(const Task& task, const Dim& count, const Allocate& allocate) {
  const int axis = std::get<Scatter>(task.op).axis;
  const View &data = task.inputs[0], &updates = task.inputs[*task.updates];
  Shape shape = task.inputs[1].shape;
  shape[axis] = count;
  const View indices = broadcast(task.inputs[1], shape);
  shape[axis] = data.shape[axis];
  const View table = allocate_like(task.output, count.max() > INT32_MAX ? DType::kI64 : DType::kI32, shape, allocate);

  const Expr last = cast(Expr::input(3, table.dtype), DType::kI64);
  std::vector<Expr> position;
  position.reserve(data.rank());
  for (int i = 0; i < data.rank(); ++i) position.push_back(i == axis ? last : Expr::index(i));
  const Expr value = select(last < last.like(0), Expr::input(1, data.dtype), Expr::fetch(2, updates.dtype, position));
  return {fill_task(table, -1), in_place_scatter(task, table, indices),
          map_task(value, {data, updates, table}, task.output)};
}

DType accumulator_type(const Task& task, const Dim& count) {
  const Scatter& scatter = std::get<Scatter>(task.op);
  // A float32 stops counting at 2^24.
  const int64_t places = task.output.shape[scatter.axis].max();
  if (is_float(task.result) && scatter.reduction == Reduction::kSum && count.max() > std::max<int64_t>(1 << 24, places))
    return DType::kF64;
  return size_of(task.result) < 4 ? DType::kI32 : task.result;
}

}  // namespace

std::vector<Task> scan_subtasks(Task task, const Target& target, const Allocate& allocate) {
  constexpr int64_t kLongestForOneBlock = 32768;
  const int axis = std::get<Scan>(task.op).axis;
  const View x = task.inputs[0];
  const Dim rows = size_along(x.shape, axes_beside(x, axis));
  if (x.shape[axis].max() <= kLongestForOneBlock || rows.typical() >= 8 * target.multiprocessors) return {task};
  const Shape shape = {rows, scan_scratch_words(x.shape[axis], task.result)};
  task.scratch = task.add_input(allocate(DType::kU64, shape, row_major_strides(shape)));
  return {fill_task(task.inputs[*task.scratch], 0), task};
}

std::vector<Task> sort_subtasks(Task task, const Target&, const Allocate& allocate) {
  constexpr int64_t kPickedSpan = 16384, kMergedRuns = 4, kLongestAxis = int64_t{1} << 29;
  const int axis = std::get<Sort>(task.op).axis;
  const View x = task.inputs[0];
  const Dim rows = size_along(x.shape, axes_beside(x, axis));
  const int64_t wanted = task.output.shape[axis].max();
  if (x.shape[axis].max() > kLongestAxis)
    fail(ErrorCode::kUnsupported, "cannot sort or search an axis of {} elements on the GPU; the limit is {}",
         x.shape[axis].max(), kLongestAxis);

  std::vector<Task> subtasks;
  const DType key = sort_key_type(x.dtype);
  Dim slots = x.shape[axis];
  int64_t span = wanted <= kMostPicked || is_cut_by_digits(x.dtype, wanted) ? kPickedSpan : kSortedSpan;
  while (slots.max() > span) {
    const int64_t kept = std::min(wanted, span);
    const Shape shape = {rows, ceil_div(slots, Dim(span)), kept, 2};
    const View pairs = allocate(key, shape, row_major_strides(shape));
    subtasks.push_back({.op = task.op,
                        .inputs = task.inputs,
                        .epilogue = Expr::input(0, key),
                        .result = key,
                        .output = pairs,
                        .pairs = task.pairs,
                        .sort_span = span,
                        .gives_pairs = true});
    task.inputs = {x};
    task.pairs = task.add_input(pairs);
    slots = shape[1] * kept;
    if (kept > kLongestResortedRun) span = kept * std::min(kMergedRuns, shape[1].max());
  }
  task.sort_span = std::max<int64_t>(slots.max(), 1);
  subtasks.push_back(std::move(task));
  return subtasks;
}

std::vector<Task> scatter_subtasks(Task task, const Target&, const Allocate& allocate) {
  const Scatter& scatter = std::get<Scatter>(task.op);
  const View &data = task.inputs[0], &y = task.output;
  const Shape shape = broadcast_shapes(task.inputs[1].shape, task.inputs[*task.updates].shape);
  if (product(shape).max() == 0) return {copy_task(data, y)};
  if (!scatter.reduction) return replacing_subtasks(task, shape[scatter.axis], allocate);

  const DType dtype = accumulator_type(task, shape[scatter.axis]);
  const View totals = dtype == y.dtype ? y : allocate_like(y, dtype, y.shape, allocate);
  std::vector<Task> subtasks = {convert_task(data, totals),
                                in_place_scatter(task, totals, broadcast(task.inputs[1], shape))};
  subtasks.back().updates = subtasks.back().add_input(task.inputs[*task.updates]);
  if (dtype != y.dtype) subtasks.push_back(convert_task(totals, y));
  return subtasks;
}

}  // namespace tenon
