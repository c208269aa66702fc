#include "kernels/rows/reduced_axes.h"

#include <algorithm>

namespace tenon {

ReducedAxes::ReducedAxes(const View& x, std::span<const int> axes) {
  for (const int axis : memory_order(x.shape, x.strides)) {
    depth_is_inner = std::ranges::count(axes, axis) > 0;
    (depth_is_inner ? reduced : kept).push_back(axis);
  }
  count = size_along(x.shape, kept), depth = size_along(x.shape, reduced);
  const std::vector<int>& inner = depth_is_inner ? reduced : kept;
  if (is_contiguous(x, inner)) lanes = vector_lanes(runs_of(x, inner).front().size, x.dtype);
}

AxisGroups ReducedAxes::groups(const std::string& kept_index, const std::string& reduced_index) const {
  AxisGroups both = {{reduced_index, reduced}, {kept_index, kept}};
  if (depth_is_inner) std::swap(both[0], both[1]);
  return both;
}

Step ReducedAxes::write(KernelWriter& writer, const View& x, int team) const {
  writer.constant("kTeam", team);
  writer.constant("kDepthIsInner", depth_is_inner);
  writer.size_method("count", count);
  writer.size_method("depth", depth);
  const LoadCode load = load_code(writer, x, groups("kept", "along"), lanes);
  writer.method(format("{} load_x(Index kept, Index along)", load.type), format("return {};", load.value));
  return step_over(floor_div(count, Dim(depth_is_inner ? 1 : lanes)) * team, threads_for(team));
}

int ReducedAxes::threads_for(int team) const {
  return std::clamp(depth_is_inner ? team : 8 * team, 128, std::max(team, 512));
}

double ReducedAxes::typical_teams() const {
  return static_cast<double>(count.typical()) / (depth_is_inner ? 1 : lanes);
}

double ReducedAxes::typical_loads() const {
  return static_cast<double>(depth.typical()) / (depth_is_inner ? lanes : 1);
}

double ReducedAxes::waste(const View& x, int team) const {
  // Short rows lie side by side, so what one load leaves of a line is soon taken from the cache.
  if (depth_is_inner && depth.typical() * size_of(x.dtype) <= 64) return 1;
  const int neighbours = depth_is_inner ? team : threads_for(team) / team;
  return std::max(1.0, 64.0 / (neighbours * lanes * size_of(x.dtype)));
}

}  // namespace tenon
