#pragma once

#include "quantize/observe.h"
#include "quantize/placement.h"

namespace tenon::quantization {

/// x W  ->  (x / s) (s W), with one s for each of x's channels.
///
/// A few channels of a transformer's activations are far larger than the rest, and leave those few steps of a grid that
/// they all share. This moves part of their size into the weights, where that lowers the expected error. The division
/// goes into the norm before, or else becomes a Mul. Gives the number of tensors smoothed; `placement` is then stale.
int smooth(edit::Model& model, const Placement& placement, const WeightRule& rule, std::span<const Sample> samples,
           const ImportOptions& import, const BuildEnvironment& environment);

}  // namespace tenon::quantization
