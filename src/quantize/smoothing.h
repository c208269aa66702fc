#pragma once

#include "quantize/observe.h"
#include "quantize/placement.h"

namespace tenon::quantization {

/// By tensor: the magnitude that its values are expected to reach on other data than the samples.
using Reaches = std::map<std::string, double>;

/// layer(x, W)  ->  layer(x / s, s W), with one s for each of x's channels.
///
/// A few channels may be far larger than the rest, and leave those few steps of an INT8 grid that they all share. This
/// moves size between activations and weights, where that lowers the expected error. The division goes into the norm or
/// the convolutions before, all along a residual stream; where there are none it becomes a Mul.
/// Gives the tensors smoothed; `placement` is then stale.
Reaches smooth(edit::Model& model, const Placement& placement, const WeightRule& rule, std::span<const Sample> samples,
               const ImportOptions& import, const BuildEnvironment& environment);

}  // namespace tenon::quantization
