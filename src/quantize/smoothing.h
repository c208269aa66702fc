#pragma once

#include "quantize/observe.h"
#include "quantize/placement.h"

namespace tenon::quantization {

/// layer(x, W)  ->  layer(x / s, s W), with one s for each of x's channels.
///
/// A few channels may be far larger than the rest, as in a transformer's activations, and leave those few steps of a
/// grid that they all share. This moves size between activations and weights, where that lowers the expected error.
/// The division goes into the norm or the convolution before; ahead of a matrix product it may also become a Mul.
/// Gives the number of tensors smoothed; `placement` is then stale.
int smooth(edit::Model& model, const Placement& placement, const WeightRule& rule, std::span<const Sample> samples,
           const ImportOptions& import, const BuildEnvironment& environment);

}  // namespace tenon::quantization
