#include <algorithm>
#include <cmath>

#include "kernels/codegen/epilogue.h"
#include "kernels/rows/reduced_axes.h"
#include "kernels/task/entries.h"

namespace tenon {
namespace {

Launch generate_reduce(const Task& task, const ReducedAxes& axes, int team) {
  KernelWriter writer("reduce", task);
  write_epilogue(writer, task, {{{"at.column", axes.kept}}, axes.depth_is_inner ? 1 : axes.lanes});
  write_reduction(writer, std::get<Reduce>(task.op).reduction, task.result);
  writer.constant("kDepthLanes", axes.depth_is_inner ? axes.lanes : 1);
  writer.constant("kTogether", static_cast<int>(std::clamp(std::ceil(axes.typical_loads() / team), 1.0, 8.0)));
  return writer.finish(axes.write(writer, task.inputs[0], team));
}

}  // namespace

void add_reduce(const Task& task, const Target& target, Candidates& candidates) {
  if (task.gives_moments) return;
  const ReducedAxes axes(task.inputs[0], std::get<Reduce>(task.op).axes);
  const double loads = axes.typical_loads();
  for (const int team : {1, 4, 8, 16, 32, 64, 128, 512}) {
    if (team > 1 && team > 2 * loads) break;
    const double us = kLaunchUs + traffic_us(task, target) * axes.waste(task.inputs[0], team) +
                      latency_us(axes.typical_teams() * team, std::ceil(loads / team) + std::log2(team), target);
    const auto generate = [&task, axes, team] { return generate_reduce(task, axes, team); };
    candidates.push_back(team == 1 ? generic_candidate(us, generate)
                                   : Candidate("team", std::to_string(team), us, generate));
  }
}

}  // namespace tenon
