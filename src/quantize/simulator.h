// Measures what a quantisation would do to a network, on a GPU or the CPU.
#pragma once

#include "quantize/observe.h"
#include "quantize/switched.h"

namespace tenon::quantization {

class Simulator {
 public:
  /// `placement` and `environment` must outlive this.
  Simulator(const Network& network, const Placement& placement, const WeightRule& rule,
            const BuildEnvironment& environment, const TiedScales& tied = {});

  /// For each choice, the error of the worst of the `measured_values` over all the samples: the root mean square of its
  /// differences from the float network's, divided by the standard deviation of the float network's.
  std::vector<double> errors(const std::vector<Choice>& choices, std::span<const Sample> samples,
                             std::string_view title) const;

  /// By layer: what undoes the shift in its channels' means that comes of rounding its operands to these grids.
  std::vector<std::vector<float>> corrections(const std::vector<Grid>& grids, std::span<const Sample> samples) const;

  /// For each row of the float network's scores, by how many of the scores' standard deviations the best leads the
  /// next. Empty unless the one measured value is a matrix of finite scores.
  std::vector<double> leads(std::span<const Sample> samples) const;

  /// With no layer quantised.
  Choice all_float(const std::vector<Grid>& grids) const;

 private:
  /// Gives values of the switched network for one sample, under any settings.
  using Trial = std::function<std::vector<Tensor>(const TensorMap& settings, const std::vector<ValueId>& wanted)>;
  Trial start(const Sample& sample, const TensorMap& float_settings) const;

  const Placement& placement_;
  const BuildEnvironment& environment_;
  SwitchedNetwork network_;
  Runner on_gpu_;
};

}  // namespace tenon::quantization
