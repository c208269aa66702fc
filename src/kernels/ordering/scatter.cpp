#include <algorithm>
#include <bit>

#include "base/arithmetic.h"
#include "kernels/codegen/epilogue.h"
#include "kernels/ordering/ordering.h"
#include "kernels/task/entries.h"

namespace tenon {
namespace {

constexpr int kHistogramThreads = 512;
// Static shared memory holds the first; copies of the bins stop at the second, so that several blocks fit together.
constexpr int64_t kMostBinBytes = 48 * 1024, kMostCopiedBytes = 32 * 1024;

/// A scatter as rows, each with `count` updates for `places` elements.
struct ScatterRows {
  int axis = 0;
  Reduction reduction = Reduction::kSum;
  View indices;
  std::optional<View> updates;
  std::vector<int> row_axes;
  Dim rows;
  Dim count;
  Dim places;
  bool axis_is_inner = false;

  bool has_one_update_per_row() const { return updates && updates->strides[axis] == Dim(0); }
};

ScatterRows rows_of(const Task& task) {
  const Scatter& op = std::get<Scatter>(task.op);
  ScatterRows scatter = {.axis = op.axis, .reduction = op.reduction.value(), .indices = task.inputs[1]};
  const Shape& shape = scatter.indices.shape;
  if (task.updates) scatter.updates = broadcast(task.inputs[*task.updates], shape);
  const View& leader =
      scatter.updates && task.inputs[*task.updates].shape == shape ? *scatter.updates : scatter.indices;
  scatter.row_axes = axes_beside(leader, op.axis);
  scatter.axis_is_inner = memory_order(shape, leader.strides).back() == op.axis;
  scatter.rows = size_along(shape, scatter.row_axes);
  scatter.count = shape[op.axis];
  scatter.places = task.output.shape[op.axis];
  return scatter;
}

void write_scatter(KernelWriter& writer, const Task& task, const ScatterRows& scatter, int lanes) {
  writer.type("Result", task.result);
  write_reduction(writer, scatter.reduction, task.result);
  writer.constant("kSum", scatter.reduction == Reduction::kSum);
  writer.constant("kMin", scatter.reduction == Reduction::kMin);
  writer.constant("kMax", scatter.reduction == Reduction::kMax);
  writer.size_method("rows", scatter.rows);
  writer.size_method("count", scatter.count);
  writer.size_method("places", scatter.places);
  const AxisGroups groups = {{"row", scatter.row_axes}, {"i", {scatter.axis}}};
  const LoadCode index = load_code(writer, scatter.indices, groups, lanes);
  const LoadCode update =
      scatter.updates ? load_code(writer, *scatter.updates, groups, lanes) : LoadCode{"Gathered<Index, 1>", "{{i}}"};
  writer.method(format("{} load_index(Index row, Index i)", index.type), format("return {};", index.value));
  writer.method(format("{} load_update(Index row, Index i)", update.type), format("return {};", update.value));
  const bool is_fault = std::get<Scatter>(task.op).needs_valid_indices;
  writer.method("void dropped(i64 index, i64 places)", is_fault ? writer.watch() + ".bad_index(index, places);" : "");
  const std::string y = writer.pointer(task.output);
  writer.method("Result* target(Index row, Index i)",
                format("return {} + {};", y, offset_code(writer, task.output, groups)));
}

Launch generate_scatter(const Task& task, const ScatterRows& scatter) {
  // A product of floats depends on their order, which atomics would leave to chance.
  const bool in_order = scatter.reduction == Reduction::kProduct && is_float(task.result);
  const int64_t owners = !in_order ? 0 : scatter.rows.max() > 65536 ? 1 : std::min<int64_t>(scatter.places.max(), 256);
  KernelWriter writer("scatter", task);
  write_scatter(writer, task, scatter, 1);
  writer.constant("kOwners", owners);
  writer.constant("kAxisIsInner", scatter.axis_is_inner);
  return writer.finish(step_over(scatter.rows * (in_order ? owners : scatter.count), 256));
}

DType bin_type(const Task& task, const ScatterRows& scatter) {
  if (scatter.has_one_update_per_row() && scatter.count.max() <= UINT32_MAX) return DType::kU32;
  return is_float(task.result) ? computed_type(scatter.updates->dtype) : task.result;
}

Launch generate_histogram(const Task& task, const ScatterRows& scatter, int blocks) {
  const DType bin = bin_type(task, scatter);
  const int lanes = vector_lanes(scatter.count, scatter.indices.dtype), items = lanes == 1 ? 8 : 4;
  const auto room = static_cast<uint64_t>(kMostCopiedBytes / (scatter.places.max() * size_of(bin)));
  const Dim parts = min(ceil_div(scatter.count, Dim(kHistogramThreads * items * lanes)),
                        Dim(ceil_div(int64_t{blocks}, std::max<int64_t>(scatter.rows.typical(), 1))));
  KernelWriter writer("histogram", task);
  write_scatter(writer, task, scatter, lanes);
  writer.type("Bin", bin);
  writer.constant("kCounts", scatter.has_one_update_per_row() && scatter.count.max() <= UINT32_MAX);
  writer.constant("kLanes", lanes);
  writer.constant("kItems", items);
  writer.constant("kMostPlaces", scatter.places.max());
  writer.constant("kCopies", std::bit_floor(std::clamp<uint64_t>(room, 1, 32)));
  writer.size_method("parts", parts);
  return writer.finish({.grid = {scatter.rows * parts, 1, 1}, .threads = kHistogramThreads});
}

}  // namespace

void add_scatter(const Task& task, const Target& target, Candidates& candidates) {
  const ScatterRows scatter = rows_of(task);
  const auto rows = static_cast<double>(scatter.rows.typical()), count = static_cast<double>(scatter.count.typical());
  const auto places = static_cast<double>(scatter.places.typical());
  // The level-2 cache does about one atomic a cycle on each line, on some dozens of lines at once.
  const auto atomics_us = [&](double per_row) {
    return rows * per_row / kCyclesPerUs / std::clamp(rows * places / 32, 1.0, 48.0);
  };
  const double base_us = kLaunchUs + traffic_us(task, target);
  candidates.push_back(
      generic_candidate(base_us + atomics_us(count), [&task, scatter] { return generate_scatter(task, scatter); }));

  if (scatter.reduction != Reduction::kSum || !scatter.updates || !scatter.axis_is_inner) return;
  if (scatter.places.max() > kMostBinBytes / size_of(bin_type(task, scatter))) return;
  if (scatter.count.max() < std::max<int64_t>(kHistogramThreads, scatter.places.max())) return;
  for (const int per_multiprocessor : {2, 4}) {
    const int blocks = per_multiprocessor * target.multiprocessors;
    const double parts = std::clamp(count / 4096, 1.0, std::max(1.0, blocks / std::max(rows, 1.0)));
    candidates.emplace_back("histogram", std::to_string(per_multiprocessor),
                            base_us + 1 + atomics_us(parts * places) / 8,
                            [&task, scatter, blocks] { return generate_histogram(task, scatter, blocks); });
  }
}

}  // namespace tenon
