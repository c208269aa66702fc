// A build that checks its own precision: it runs probes beside exact float32, and widens the layers that spoil them.
#pragma once

#include "compiler/check/record.h"
#include "compiler/compiler.h"

namespace tenon {

struct CheckOptions {
  /// If it is not empty there is no check, and this clause says why.
  std::string why_not;
  /// Sets of the network's inputs; those that a set lacks are seeded. A batch of another size than the network takes is
  /// cut into pieces or repeated. With no set, one is seeded.
  std::vector<TensorMap> probes;
  /// A probe that the network does not take is passed over, rather than refused.
  bool skips_misfits = false;
};

struct CheckedPlans {
  std::vector<Plan> plans;        ///< Empty if the plans were not asked for, and the check did not need them.
  std::set<std::string> widened;  ///< With those that the options had.
  CheckRecord record;
};

/// As `compile`, for graphs that come from `source`. It announces what it widens, and a check that fails or cannot be
/// made; neither fails the build. After a failed one the plans are near the best that widening can do, and without one
/// nothing is rounded to tf32. Throws kInvalidArgument for a probe that the network does not take.
CheckedPlans compile_and_check(const SourceModel& source, std::vector<NamedGraph> graphs, const BuildOptions& options,
                               const BuildEnvironment& environment, const CheckOptions& check, bool needs_plans = true);

}  // namespace tenon
