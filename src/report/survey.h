// An engine as the explorer sees it.
#pragma once

#include "compiler/build.h"
#include "report/hardware.h"

namespace tenon::report {

struct Survey {
  std::string name;
  std::string built_by;
  Plan plan;  ///< Without its constants.
  size_t weight_bytes = 0;
  Peaks peaks;
  /// Of each step of the network alone, and the median of whole runs. Empty unless the plan ran on a GPU.
  std::vector<double> step_us;
  std::optional<double> run_us;

  const Program& network() const { return plan.programs.front(); }
  /// The steps, those that take longest beyond their roofline first. Empty without times.
  std::vector<int> by_time_lost() const;
  double lost_us(int step) const;
};

/// Of the plan for `arch`, or if that is empty the one that `device` runs, or else the first. It is timed if `device`
/// runs it; nothing is rebuilt. Throws kInvalidArgument if there is no such plan.
Survey survey_engine(const EngineFile& engine, const std::string& arch, std::optional<int> device, int iterations);

}  // namespace tenon::report
