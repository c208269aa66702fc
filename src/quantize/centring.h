#pragma once

#include "quantize/observe.h"
#include "quantize/placement.h"

namespace tenon::quantization {

/// convolution(x, W, b)  ->  convolution(x - m, W, b + W m), with one m for each of x's channels.
///
/// FP8's error is a share of each value, so no scaling lowers it, and a channel that varies little about a large mean
/// is lost. This takes from each channel the mean of its values that are not zero. Padding would have to be -m, so
/// the inputs of padded convolutions stay as they are. A residual sum gets m back through its other term's bias.
/// Gives the number of tensors centred; `placement` is then stale.
int centre(edit::Model& model, const Placement& placement, std::span<const Sample> samples, const ImportOptions& import,
           const BuildEnvironment& environment);

}  // namespace tenon::quantization
