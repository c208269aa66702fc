#include "base/error.h"
#include "kernels/access.h"
#include "kernels/families.h"

namespace tenon {
namespace {

constexpr int kTeam = 256;

Launch generate_suppress(const Task& task, int team) {
  // The kernel reads back what it stores, so it takes no epilogue.
  TENON_ASSERT(task.sides.empty() && task.epilogue->kind == Expr::Kind::kInput);
  const View &boxes = task.inputs[0], &kept = task.output;
  KernelWriter writer("suppress", task);
  const auto element = [&](const View& view, const AxisGroups& groups) {
    const std::string pointer = writer.pointer(view);
    return format("{}[{}]", pointer, offset_code(writer, view, groups));
  };
  writer.constant("kTeam", team);
  writer.size_method("rows", kept.shape[0]);
  writer.size_method("length", boxes.shape[1]);
  writer.size_method("places", kept.shape[1]);
  writer.method("float corner(Index row, Index i, Index which)",
                format("return widen({});", element(boxes, {{"row", {0}}, {"i", {1}}, {"which", {2}}})));
  writer.method("i64 candidates(Index row)", format("return {};", element(task.inputs[1], {{"row", {0}}})));
  writer.method("float threshold()", format("return widen({});", element(task.inputs[2], {})));
  writer.method("i64 most()", format("return {};", element(task.inputs[3], {})));
  writer.method("i64& kept(Index row, Index i)", format("return {};", element(kept, {{"row", {0}}, {"i", {1}}})));
  return writer.finish(step_over(kept.shape[0] * team, team == 1 ? 32 : team));
}

}  // namespace

void add_suppress(const Task& task, const Target& target, Candidates& candidates) {
  const auto rows = static_cast<double>(task.output.shape[0].typical());
  const auto length = static_cast<double>(task.inputs[0].shape[1].typical());
  const auto places = static_cast<double>(task.output.shape[1].typical());
  for (const int team : {1, kTeam}) {
    const double trips = places * (length / team + (team == 1 ? 0 : 2));
    candidates.push_back({team == 1 ? "generic" : format("team {}", team),
                          kLaunchUs + latency_us(rows * team, trips, target), team == 1,
                          [&task, team] { return generate_suppress(task, team); }});
  }
}

}  // namespace tenon
