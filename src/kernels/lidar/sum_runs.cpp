#include <algorithm>

#include "base/error.h"
#include "kernels/codegen/epilogue.h"
#include "kernels/task/entries.h"

namespace tenon {
namespace {

constexpr int kSumThreads = 256, kRunsOfWarp = 8, kRowsTogether = 6;

int lanes_of(const Task& task) { return vector_lanes(task.output.shape[1], task.inputs[0].dtype); }

Launch generate_sum_runs(const Task& task, bool by_warp) {
  TENON_ASSERT(task.sides.empty() && task.epilogue->kind == Expr::Kind::kInput);
  const View &x = task.inputs[0], &y = task.output;
  const int lanes = lanes_of(task);
  const Dim vectors = floor_div(y.shape[1], Dim(lanes));
  const AxisGroups groups = {{"row", {0}}, {"column", {1}}};
  KernelWriter writer(by_warp ? "sum_runs_warp" : "sum_runs", task);
  writer.type("Out", y.dtype);
  writer.constant("kLanes", lanes);
  write_narrowing(writer, "narrowing", y.dtype, {});
  writer.constant("kWeights", product(task.inputs[1].shape).constant());
  writer.constant("kWeightsInRow", std::max<int64_t>(task.inputs[1].shape[1].constant(), 1));
  if (by_warp) {
    writer.constant("kTeam", vectors.constant());
    writer.constant("kRuns", kRunsOfWarp);
    writer.constant("kTogether", kRowsTogether);
  } else {
    writer.size_method("vectors", vectors);
  }
  const LoadCode load = load_code(writer, x, groups, lanes);
  writer.method(format("{} load_x(Index row, Index column)", load.type), format("return {};", load.value));
  write_element(writer, "weight", task.inputs[1]);
  write_element(writer, "term", task.inputs[2], "terms");
  write_element(writer, "run", task.inputs[3], "rows");
  writer.method("void store(Index row, Index column, const Packed<Out, kLanes>& sums)",
                store_code(writer, y, groups, lanes, "sums"));
  const Dim threads = by_warp ? ceil_div(y.shape[0], Dim(kRunsOfWarp)) * 32 : y.shape[0] * vectors;
  return writer.finish(step_over(threads, kSumThreads));
}

}  // namespace

std::vector<OperandForm> sum_runs_forms(const Task& task, const Target&) { return {{0, task.inputs[0].dtype, 1}}; }

void add_sum_runs(const Task& task, const Target& target, Candidates& candidates) {
  const double least_us = kLaunchUs + traffic_us(task, target);
  // It ends with its longest run, of which nothing is known here.
  candidates.push_back(generic_candidate(4 * least_us, [&task] { return generate_sum_runs(task, false); }));
  const Dim& channels = task.output.shape[1];
  if (channels.is_constant() && channels.constant() / lanes_of(task) <= 32 && task.output.shape[0].max() < 1 << 25)
    candidates.emplace_back("warp", "", 2 * least_us, [&task] { return generate_sum_runs(task, true); });
  for (Candidate& candidate : candidates) candidate.follows_data = true;
}

}  // namespace tenon
