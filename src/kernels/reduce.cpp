#include <algorithm>
#include <cmath>

#include "kernels/epilogue.h"
#include "kernels/families.h"

namespace tenon {
namespace {

/// The input's axes in memory order, parted into those that stay and those that are reduced.
struct ReduceAxes {
  std::vector<int> kept;
  std::vector<int> reduced;
  Dim count;
  Dim depth;
  bool depth_is_inner = false;
  int lanes = 1;
  int depth_lanes = 1;
};

ReduceAxes axes_of(const Task& task) {
  const View& x = task.inputs[0];
  ReduceAxes axes;
  for (const int axis : memory_order(x.shape, x.strides)) {
    axes.depth_is_inner = std::ranges::count(std::get<Reduce>(task.op).axes, axis) > 0;
    (axes.depth_is_inner ? axes.reduced : axes.kept).push_back(axis);
  }
  axes.count = size_along(x.shape, axes.kept), axes.depth = size_along(x.shape, axes.reduced);
  const std::vector<int>& inner = axes.depth_is_inner ? axes.reduced : axes.kept;
  if (is_contiguous(x, inner))
    (axes.depth_is_inner ? axes.depth_lanes : axes.lanes) = vector_lanes(runs_of(x, inner).front().size, x.dtype);
  return axes;
}

Launch generate_reduce(const Task& task, const ReduceAxes& axes, int team, int threads) {
  KernelWriter writer("reduce", task);
  write_epilogue(writer, task, {{{"at.column", axes.kept}}, axes.lanes});
  write_reduction(writer, std::get<Reduce>(task.op).reduction, task.result);
  writer.constant("kTeam", team);
  writer.constant("kDepthIsInner", axes.depth_is_inner);
  writer.constant("kDepthLanes", axes.depth_lanes);
  writer.size_method("count", axes.count);
  writer.size_method("depth", axes.depth);
  AxisGroups groups = {{"i", axes.reduced}, {"column", axes.kept}};
  if (axes.depth_is_inner) std::swap(groups[0], groups[1]);
  const LoadCode load = load_code(writer, task.inputs[0], groups, axes.lanes * axes.depth_lanes);
  writer.method(format("{} load_x(Index column, Index i)", load.type), format("return {};", load.value));
  return writer.finish(step_over(floor_div(axes.count, Dim(axes.lanes)) * team, threads));
}

}  // namespace

void add_reduce(const Task& task, const Target& target, Candidates& candidates) {
  const ReduceAxes axes = axes_of(task);
  const double teams = static_cast<double>(axes.count.typical()) / axes.lanes;
  const double loads = static_cast<double>(axes.depth.typical()) / axes.depth_lanes;
  for (const int team : {1, 4, 16, 32, 128, 1024}) {
    if (team > 1 && team > 2 * loads) break;
    const int threads = std::clamp(axes.depth_is_inner ? team : 8 * team, 128, 1024);
    // Neighbouring threads should together read whole sectors.
    const int neighbours = axes.depth_is_inner ? team : threads / team;
    const double waste =
        std::max(1.0, 64.0 / (neighbours * axes.lanes * axes.depth_lanes * size_of(task.inputs[0].dtype)));
    const double us = kLaunchUs + traffic_us(task, target) * waste +
                      latency_us(teams * team, std::ceil(loads / team) + std::log2(team), target);
    candidates.push_back({team == 1 ? "generic" : format("team {}", team), us, team == 1,
                          [&task, axes, team, threads] { return generate_reduce(task, axes, team, threads); }});
  }
}

}  // namespace tenon
