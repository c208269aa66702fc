#include <algorithm>
#include <cmath>

#include "kernels/codegen/epilogue.h"
#include "kernels/rows/reduced_axes.h"
#include "kernels/task/entries.h"

namespace tenon {
namespace {

Launch generate_moments(const Task& task, const ReducedAxes& axes, int team) {
  std::vector<int> kept = axes.kept;
  std::erase(kept, 0);
  KernelWriter writer("moments", task);
  write_epilogue(writer, task, {{{"at.batch", {0}}, {"at.column", kept}}, axes.depth_is_inner ? 1 : axes.lanes});
  writer.direction();
  writer.constant("kDepthLanes", axes.depth_is_inner ? axes.lanes : 1);
  const double most_together = task.variances || task.result == DType::kF64 ? 4 : 8;
  writer.constant("kTogether",
                  static_cast<int>(std::clamp(std::ceil(axes.typical_loads() / team), 1.0, most_together)));
  writer.constant("kOfParts", task.variances.has_value());
  LoadCode load = {"int", "0"};
  if (task.variances) load = load_code(writer, task.inputs[*task.variances], axes.groups("kept", "along"), axes.lanes);
  writer.method(format("{} load_variance(Index kept, Index along)", load.type), format("return {};", load.value));
  return writer.finish(axes.write(writer, task.inputs[0], team), 1);
}

}  // namespace

void add_moments(const Task& task, const Target& target, Candidates& candidates) {
  if (!task.gives_moments) return;
  const ReducedAxes axes(task.inputs[0], std::get<Reduce>(task.op).axes);
  const double loads = axes.typical_loads();
  for (const int team : {1, 4, 8, 16, 32, 64, 128, 512}) {
    if (team > 1 && team > 2 * loads) break;
    const double us = kLaunchUs + traffic_us(task, target) * axes.waste(task.inputs[0], team) +
                      latency_us(axes.typical_teams() * team, std::ceil(loads / team) + 2 * std::log2(team), target);
    const auto generate = [&task, axes, team] { return generate_moments(task, axes, team); };
    candidates.push_back(team == 1 ? generic_candidate(us, generate)
                                   : Candidate("team", std::to_string(team), us, generate));
  }
}

}  // namespace tenon
