// Finds the layers that hurt, gives their inputs better grids, and leaves in float those that hurt still.
#pragma once

#include "quantize/grid_choice.h"
#include "quantize/simulator.h"

namespace tenon::quantization {

struct Analysis {
  Choice choice;
  std::vector<RangeMethod> methods;           ///< By site.
  std::vector<std::optional<double>> errors;  ///< By layer: the outputs' error when it alone is quantised.
  /// That of `choice` on the samples held out. If no layer fits the budget, that of the most harmless.
  double error = 0;
  double max_error = 0;
  size_t samples = 0;  ///< How many the layers' errors were measured on.
};

/// The samples held out decide only whether the better grids are kept, and how many layers fit the budget. If the
/// network `classifies`, its scores set the budget that the options leave open.
Analysis analyze(const Network& network, const Placement& placement, const Histograms& histograms,
                 const SampleSplit& samples, bool classifies, const QuantizeOptions& options,
                 const BuildEnvironment& environment);

WeightRule weight_rule(const QuantizeOptions& options);

}  // namespace tenon::quantization
