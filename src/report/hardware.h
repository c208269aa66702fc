// What a GPU could do at best, which the explorer holds each layer against.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "engine/plan.h"

namespace tenon::report {

struct Peaks {
  std::string gpu;  ///< Empty if the figures are those of a typical GPU of the architecture.
  int capability = 0;
  double bytes_per_us = 0;
  std::map<std::string, double> flops_per_us;  ///< Dense, with float32 or int32 sums, by StepInfo's precision.
};

/// From the clocks of `device`, or without one for the architecture.
Peaks peaks_of(const std::string& arch, std::optional<int> device);

/// The longer of the times that the step's arithmetic and its traffic would take at the peaks.
double roofline_us(const StepInfo& info, const Peaks& peaks);

/// The share of a multiprocessor's warps that the step's registers and shared memory let it fill. Empty for PTX.
std::optional<double> occupancy_of(const Step& step, const Kernel& kernel, int capability);

}  // namespace tenon::report
