// Softmax and norms.
#include <algorithm>
#include <cmath>

#include "base/arithmetic.h"
#include "kernels/codegen/epilogue.h"
#include "kernels/rows/reduced_axes.h"
#include "kernels/task/entries.h"

namespace tenon {
namespace {

constexpr int kMostKeptBytes = 256;

Launch generate_rows(const Task& task, const ReducedAxes& axes, int team, int64_t kept, int turns) {
  KernelWriter writer(std::string(name_of(task.op)), task);
  write_epilogue(writer, task, {axes.groups("at.row", "at.column"), axes.lanes});
  writer.direction();
  writer.constant("kKept", kept);
  writer.constant("kTurns", turns);
  if (const auto* norm = std::get_if<Norm>(&task.op)) {
    writer.constant("kCenter", norm->center);
    writer.line(format("static DEVICE Result epsilon() {{ return {}; }}", literal(task.result, norm->epsilon, 0)));
  } else {
    writer.constant("kLog", std::get<Softmax>(task.op).log);
  }
  Step step = axes.write(writer, task.inputs[0], team);
  step.grid[0] = ceil_div(step.grid[0], Dim(turns));
  // Left to itself, ptxas spills the slow paths of float64 functions for the sake of more resident blocks.
  return writer.finish(std::move(step), task.result == DType::kF64 ? 1 : 0);
}

/// A norm's scale and shift are several times the size of a row, so a team should load them once for several.
bool may_take_turns(const Task& task, const ReducedAxes& axes, int team, int64_t kept, const Target& target) {
  const std::vector<int> sides = elementwise_sides(task);
  const auto is_shared = [&](int side) { return is_one(size_along(task.sides[side].shape, axes.kept)); };
  return std::holds_alternative<Norm>(task.op) && task.result == DType::kF32 && axes.depth_is_inner && team > 1 &&
         team <= 128 && kept > 0 && kept * axes.lanes <= 24 && !sides.empty() && sides.size() <= 2 &&
         std::ranges::all_of(sides, is_shared) && axes.typical_teams() * team >= 512.0 * target.multiprocessors;
}

}  // namespace

void add_rows(const Task& task, const Target& target, Candidates& candidates) {
  const View& x = task.inputs[0];
  const auto* norm = std::get_if<Norm>(&task.op);
  const ReducedAxes axes(x, norm ? norm->axes : std::vector{std::get<Softmax>(task.op).axis});
  const double loads = axes.typical_loads();
  for (const int team : {1, 4, 8, 16, 32, 64, 128, 256, 512}) {
    if (team > 1 && team > 2 * loads) break;
    int64_t kept = ceil_div(axes.depth.max(), int64_t{team} * (axes.depth_is_inner ? axes.lanes : 1));
    if (kept * axes.lanes * size_of(task.result) > (axes.threads_for(team) > 256 ? kMostKeptBytes / 2 : kMostKeptBytes))
      kept = 0;
    const double passes = kept > 0 ? 1 : 2;
    const double us =
        kLaunchUs + traffic_us(task, target) * passes * axes.waste(x, team) +
        latency_us(axes.typical_teams() * team, std::ceil(loads / team) * passes + std::log2(team), target);
    const auto generate = [&task, axes, team, kept] { return generate_rows(task, axes, team, kept, 1); };
    candidates.push_back(team == 1 ? generic_candidate(us, generate)
                                   : Candidate("team", std::to_string(team), us, generate));
    if (!may_take_turns(task, axes, team, kept, target)) continue;
    for (const int turns : {2, 4})
      candidates.emplace_back("team", format("{} turns {}", team, turns), 0.9 * us, [&task, axes, team, kept, turns] {
        return generate_rows(task, axes, team, kept, turns);
      });
  }
}

}  // namespace tenon
