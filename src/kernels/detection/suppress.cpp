#include <algorithm>

#include "base/error.h"
#include "kernels/codegen/access.h"
#include "kernels/task/entries.h"

namespace tenon {
namespace {

/// With a `team` of 1, the generic kernel.
Launch generate_suppress(const Task& task, int team) {
  // The kernel reads back what it stores, so it takes no epilogue.
  TENON_ASSERT(task.sides.empty() && task.epilogue->kind == Expr::Kind::kInput);
  const Suppress& op = std::get<Suppress>(task.op);
  const View &boxes = task.inputs[0], &scores = task.inputs[1], &kept = task.output;
  const Dim& length = scores.shape[1];
  KernelWriter writer(team == 1 ? "suppress" : "suppress_block", task);
  const auto element = [&](const View& view, const AxisGroups& groups) {
    const std::string pointer = writer.pointer(view);
    return format("{}[{}]", pointer, offset_code(writer, view, groups));
  };
  const AxisGroups two = {{"row", {0}}, {"i", {1}}}, three = {{"row", {0}}, {"i", {1}}, {"which", {2}}};
  const bool oriented = op.coding == BoxCoding::kOriented;
  writer.line(format("using Box = suppression::{};", oriented ? "Oriented" : "Upright"));
  writer.constant("kGreedy", !oriented);
  writer.constant("kMostCandidates", std::min<int64_t>(op.most_candidates, INT32_MAX));
  writer.constant("kLoads", std::clamp<int64_t>((length.typical() + team - 1) / team, 1, 9));
  writer.size_method("rows", kept.shape[0]);
  writer.size_method("length", length);
  writer.size_method("box_count", boxes.shape[1]);
  writer.size_method("score_columns", scores.shape[2]);
  writer.size_method("places", kept.shape[1]);
  writer.method("float number(Index row, Index i, Index which)", format("return widen({});", element(boxes, three)));
  const auto number = [](int which) { return format("number(row, i, {})", which); };
  writer.method("Box box(Index row, Index i)",
                format("{}return Box::{}({});", boxes.shape[1] == length ? "" : "i /= length() / box_count(); ",
                       op.coding == BoxCoding::kCorners ? "from_corners" : "from_center",
                       join(axis_range(0, oriented ? 5 : 4), ", ", number)));
  writer.method("float score(Index row, Index i, Index which)", format("return widen({});", element(scores, three)));
  writer.method("int class_at(Index row, Index i)", format("return {};", element(task.inputs[2], two)));
  int input = 3;
  for (const char* scalar : {"overlap", "most", "agnostic"})
    writer.method(format("auto {}()", scalar), format("return widen({});", element(task.inputs[input++], {})));
  writer.method("i64& kept(Index row, Index i)", format("return {};", element(kept, two)));
  // Left to itself, the assembler spills registers to fit more blocks.
  return writer.finish(step_over(kept.shape[0] * team, team == 1 ? 32 : team), 1);
}

}  // namespace

void add_suppress(const Task& task, const Target& target, Candidates& candidates) {
  const auto rows = static_cast<double>(task.output.shape[0].typical());
  const auto length = static_cast<double>(task.inputs[1].shape[1].typical());
  for (const int team : {1, 256, 1024}) {
    // Barriers cost more in a larger block.
    const double trips = team == 1 ? 100 * (length + 1) : length / team + team / 256.0;
    const double us = kLaunchUs + latency_us(rows * team, trips, target);
    const auto generate = [&task, team] { return generate_suppress(task, team); };
    candidates.push_back(team == 1 ? generic_candidate(us, generate)
                                   : Candidate("block", std::to_string(team), us, generate));
    candidates.back().follows_data = true;
  }
}

}  // namespace tenon
