#pragma once

#include "kernels/codegen/access.h"

namespace tenon {

/// A tensor's axes in memory order, parted into those that stay and those that are reduced.
struct ReducedAxes {
  ReducedAxes(const View& x, std::span<const int> axes);

  std::vector<int> kept;
  std::vector<int> reduced;
  Dim count;
  Dim depth;
  bool depth_is_inner = false;
  /// The elements of one load, along whichever of the two is innermost.
  int lanes = 1;

  /// With the lanes' group last.
  AxisGroups groups(const std::string& kept_index, const std::string& reduced_index) const;
  /// Adds kTeam, kDepthIsInner, count(), depth() and load_x(kept, along), and gives a step of one team per output.
  Step write(KernelWriter& writer, const View& x, int team) const;

  int threads_for(int team) const;
  double typical_teams() const;
  /// Of one team, in one pass.
  double typical_loads() const;
  /// How much more than they need neighbouring threads fetch, because they do not fill their sectors.
  double waste(const View& x, int team) const;
};

}  // namespace tenon
