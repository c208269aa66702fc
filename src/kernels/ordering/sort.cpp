#include <algorithm>
#include <bit>
#include <cmath>

#include "kernels/codegen/epilogue.h"
#include "kernels/task/families.h"
#include "kernels/task/stages.h"

namespace tenon {
namespace {

/// One stage of a sort, which makes `runs` runs of `kept` entries from the `slots` of each row.
struct SortStage {
  bool first = false;
  bool last = false;
  std::vector<int> row_axes;
  Dim rows;
  Dim slots;
  Dim runs;
  Dim kept;
  bool axis_is_inner = true;
  int lanes = 1;
};

SortStage stage_of(const Task& task) {
  const int axis = std::get<Sort>(task.op).axis;
  const View &x = task.inputs[0], &source = task.inputs.back();
  SortStage stage = {.first = task.inputs.size() == 1, .last = task.result == DType::kI64};
  stage.row_axes = axes_beside(x, axis);
  stage.rows = size_along(x.shape, stage.row_axes);
  stage.slots = stage.first ? x.shape[axis] : source.shape[1] * source.shape[2];
  stage.runs = stage.last ? 1 : task.output.shape[1];
  stage.kept = task.output.shape[stage.last ? axis : 2];
  if (stage.first) {
    stage.axis_is_inner = memory_order(x.shape, x.strides).back() == axis;
    if (is_contiguous(x, std::vector{axis})) stage.lanes = vector_lanes(stage.slots, x.dtype);
  }
  return stage;
}

KernelWriter start_writing(const char* family, const Task& task, const SortStage& stage) {
  const Sort& sort = std::get<Sort>(task.op);
  KernelWriter writer(family, task);
  writer.type("Key", sort_key_type(task.inputs[0].dtype));
  writer.constant("kDescending", sort.descending);
  writer.constant("kNanIsLeast", sort.nan_is_least);
  writer.constant("kFirst", stage.first);
  writer.constant("kLast", stage.last);
  writer.constant("kSpan", task.span);
  writer.constant("kLoadLanes", stage.lanes);
  writer.size_method("rows", stage.rows);
  writer.size_method("slots", stage.slots);
  writer.size_method("runs", stage.runs);
  writer.size_method("kept", stage.kept);
  const auto write_pairs = [&](std::string_view name, const View& pairs) {
    const std::string start = writer.pointer(pairs);
    writer.method(format("Key* {}(Index row)", name),
                  format("return {} + row * {};", start, writer.size(pairs.strides[0])));
  };
  if (stage.first) {
    const LoadCode load =
        load_code(writer, task.inputs[0], {{"row", stage.row_axes}, {"slot", {sort.axis}}}, stage.lanes);
    writer.method(format("{} load_x(Index row, Index slot)", load.type), format("return {};", load.value));
  } else {
    write_pairs("source", task.inputs[1]);
  }
  if (stage.last)
    write_epilogue(writer, task, {{{"at.row", stage.row_axes}, {"at.column", {sort.axis}}}});
  else
    write_pairs("target", task.output);
  return writer;
}

Launch generate_merge(const Task& task, const SortStage& stage) {
  KernelWriter writer = start_writing("sort_merge", task, stage);
  writer.constant("kRun", task.inputs[1].shape[2].constant());
  return writer.finish(step_over(stage.rows * stage.runs * task.span, 256));
}

Launch generate_select(const Task& task, const SortStage& stage, int team, int threads) {
  KernelWriter writer = start_writing("sort_select", task, stage);
  writer.constant("kTeam", team);
  writer.constant("kAxisIsInner", stage.axis_is_inner);
  return writer.finish(step_over(stage.rows * stage.runs * team, threads));
}

Launch generate_bitonic(const Task& task, const SortStage& stage, int size, int threads) {
  KernelWriter writer = start_writing("sort_bitonic", task, stage);
  writer.constant("kSize", size);
  return writer.finish({.grid = {stage.rows * stage.runs, 1, 1}, .threads = threads});
}

int power_of_two_from(int64_t least) { return static_cast<int>(std::bit_ceil(static_cast<uint64_t>(least))); }

}  // namespace

void add_sort(const Task& task, const Target& target, Candidates& candidates) {
  const SortStage stage = stage_of(task);
  const double spans = static_cast<double>((stage.rows * stage.runs).typical());
  const double length = static_cast<double>(std::min(task.span, stage.slots.typical()));
  const double read_us = spans * length * size_of(task.inputs.back().dtype) / target.bytes_per_us;
  if (!stage.first && task.inputs[1].shape[2].constant() > kLongestResortedRun) {
    candidates.push_back(
        {"generic", kLaunchUs + 16 * read_us, true, [&task, stage] { return generate_merge(task, stage); }});
    return;
  }

  const double kept = static_cast<double>(stage.kept.typical()), loads = length / stage.lanes;
  for (const int team : {1, 8, 32, 128, 512}) {
    if (team > 1 && (team > loads || kept > 4 * kMostPicked)) break;
    const int threads = std::clamp(stage.axis_is_inner ? team : 8 * team, 128, 512);
    // Neighbouring threads should together read whole sectors.
    const int neighbours = stage.axis_is_inner ? team : threads / team;
    const double waste = std::max(1.0, 64.0 / (neighbours * stage.lanes * size_of(task.inputs.back().dtype)));
    const double us = kLaunchUs + read_us * waste +
                      latency_us(spans * team, kept * (std::ceil(loads / team) + std::log2(team)), target);
    candidates.push_back({team == 1 ? "generic" : format("select {}", team), us, team == 1,
                          [&task, stage, team, threads] { return generate_select(task, stage, team, threads); }});
  }

  if (task.span > kSortedSpan || stage.kept.max() < 2) return;
  const int size = power_of_two_from(std::max<int64_t>(task.span, 64));
  const double depth = std::log2(size), rounds = (depth + 1) * depth / 2;
  for (const int held : {4, 8}) {
    const int threads = std::max(size / held, 32);
    const double us = kLaunchUs + read_us + latency_us(spans * threads, rounds * 0.25 * held, target);
    candidates.push_back({format("bitonic {}", threads), us, false,
                          [&task, stage, size, threads] { return generate_bitonic(task, stage, size, threads); }});
    if (threads == 32) break;
  }
}

}  // namespace tenon
