#include <algorithm>
#include <bit>
#include <cmath>

#include "kernels/codegen/epilogue.h"
#include "kernels/ordering/ordering.h"
#include "kernels/task/entries.h"

namespace tenon {
namespace {

/// One subtask of a sort, which makes `runs` runs of `kept` entries from the `slots` of each row.
struct SortRuns {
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

SortRuns runs_made_by(const Task& task) {
  const int axis = std::get<Sort>(task.op).axis;
  const View &x = task.inputs[0], &source = task.inputs.back();
  SortRuns part = {.first = !task.pairs, .last = !task.gives_pairs};
  part.row_axes = axes_beside(x, axis);
  part.rows = size_along(x.shape, part.row_axes);
  part.slots = part.first ? x.shape[axis] : source.shape[1] * source.shape[2];
  part.runs = part.last ? 1 : task.output.shape[1];
  part.kept = task.output.shape[part.last ? axis : 2];
  if (part.first) {
    part.axis_is_inner = memory_order(x.shape, x.strides).back() == axis;
    if (is_contiguous(x, std::vector{axis})) part.lanes = vector_lanes(part.slots, x.dtype);
  }
  return part;
}

KernelWriter start_writing(const char* function, const Task& task, const SortRuns& part) {
  const Sort& sort = std::get<Sort>(task.op);
  KernelWriter writer(function, task);
  writer.type("Key", sort_key_type(task.inputs[0].dtype));
  writer.constant("kDescending", sort.descending);
  writer.constant("kNanIsLeast", sort.nan_is_least);
  writer.constant("kFirst", part.first);
  writer.constant("kLast", part.last);
  writer.constant("kSpan", task.sort_span);
  writer.constant("kLoadLanes", part.lanes);
  writer.size_method("rows", part.rows);
  writer.size_method("slots", part.slots);
  writer.size_method("runs", part.runs);
  writer.size_method("kept", part.kept);
  const auto write_pairs = [&](std::string_view name, const View& pairs) {
    const std::string start = writer.pointer(pairs);
    writer.method(format("Key* {}(Index row)", name),
                  format("return {} + row * {};", start, writer.size(pairs.strides[0])));
  };
  if (part.first) {
    const LoadCode load =
        load_code(writer, task.inputs[0], {{"row", part.row_axes}, {"slot", {sort.axis}}}, part.lanes);
    writer.method(format("{} load_x(Index row, Index slot)", load.type), format("return {};", load.value));
  } else {
    write_pairs("source", task.inputs[*task.pairs]);
  }
  if (part.last)
    write_epilogue(writer, task, {{{"at.row", part.row_axes}, {"at.column", {sort.axis}}}});
  else
    write_pairs("target", task.output);
  return writer;
}

Launch generate_merge(const Task& task, const SortRuns& part) {
  KernelWriter writer = start_writing("sort_merge", task, part);
  writer.constant("kRun", task.inputs[*task.pairs].shape[2].constant());
  return writer.finish(step_over(part.rows * part.runs * task.sort_span, 256));
}

Launch generate_select(const Task& task, const SortRuns& part, int team, int threads) {
  KernelWriter writer = start_writing("sort_select", task, part);
  writer.constant("kTeam", team);
  writer.constant("kAxisIsInner", part.axis_is_inner);
  return writer.finish(step_over(part.rows * part.runs * team, threads));
}

Launch generate_bitonic(const Task& task, const SortRuns& part, int size, int threads) {
  KernelWriter writer = start_writing("sort_bitonic", task, part);
  writer.constant("kSize", size);
  return writer.finish({.grid = {part.rows * part.runs, 1, 1}, .threads = threads});
}

Launch generate_radix(const Task& task, const SortRuns& part, int threads) {
  KernelWriter writer = start_writing("sort_radix", task, part);
  writer.constant("kMostKept", part.kept.max());
  return writer.finish({.grid = {part.rows * part.runs, 1, 1}, .threads = threads}, 1);
}

int power_of_two_from(int64_t least) { return static_cast<int>(std::bit_ceil(static_cast<uint64_t>(least))); }

}  // namespace

void add_sort(const Task& task, const Target& target, Candidates& candidates) {
  const SortRuns part = runs_made_by(task);
  const double spans = static_cast<double>((part.rows * part.runs).typical());
  const double length = static_cast<double>(std::min(task.sort_span, part.slots.typical()));
  const double read_us = spans * length * size_of(task.inputs.back().dtype) / target.bytes_per_us;
  if (!part.first && task.inputs[*task.pairs].shape[2].constant() > kLongestResortedRun) {
    candidates.push_back(
        generic_candidate(kLaunchUs + 16 * read_us, [&task, part] { return generate_merge(task, part); }));
    return;
  }

  const double kept = static_cast<double>(part.kept.typical()), loads = length / part.lanes;
  for (const int team : {1, 8, 32, 128, 512}) {
    if (team > 1 && (team > loads || kept > 4 * kMostPicked)) break;
    const int threads = std::clamp(part.axis_is_inner ? team : 8 * team, 128, 512);
    // Neighbouring threads should together read whole sectors.
    const int neighbours = part.axis_is_inner ? team : threads / team;
    const double waste = std::max(1.0, 64.0 / (neighbours * part.lanes * size_of(task.inputs.back().dtype)));
    const double us = kLaunchUs + read_us * waste +
                      latency_us(spans * team, kept * (std::ceil(loads / team) + std::log2(team)), target);
    const auto generate = [&task, part, team, threads] { return generate_select(task, part, team, threads); };
    candidates.push_back(team == 1 ? generic_candidate(us, generate)
                                   : Candidate("select", std::to_string(team), us, generate));
  }

  if (is_cut_by_digits(task.inputs[0].dtype, part.kept.max()) && task.sort_span >= 2 * part.kept.max())
    for (const int threads : {512, 1024}) {
      if (task.sort_span < threads || task.sort_span > 16 * threads) continue;
      const double us = kLaunchUs + read_us + latency_us(spans * threads, 8 + length / threads + kept / 64, target);
      candidates.emplace_back("radix", std::to_string(threads), us,
                              [&task, part, threads] { return generate_radix(task, part, threads); });
    }

  if (task.sort_span > kSortedSpan || part.kept.max() < 2) return;
  const int size = power_of_two_from(std::max<int64_t>(task.sort_span, 64));
  const double depth = std::log2(size), rounds = (depth + 1) * depth / 2;
  for (const int held : {4, 8}) {
    const int threads = std::max(size / held, 32);
    const double us = kLaunchUs + read_us + latency_us(spans * threads, rounds * 0.25 * held, target);
    candidates.emplace_back("bitonic", std::to_string(threads), us,
                            [&task, part, size, threads] { return generate_bitonic(task, part, size, threads); });
    if (threads == 32) break;
  }
}

}  // namespace tenon
