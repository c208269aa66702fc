#pragma once

#include "prune/channels.h"
#include "prune/layers.h"
#include "quantize/samples.h"

namespace tenon::pruning {

/// Gives each of the `layers` of `pruned` in turn the weights that bring its output closest to the same tensor of
/// `original`, from the input that the layers before it now give. So each also makes up for their errors. Returns how
/// many of the samples it had memory for.
size_t refit(const edit::Model& original, edit::Model& pruned, const std::vector<Layer>& layers, Pattern pattern,
             const KeptChannels& kept, const Samples& samples, const BuildEnvironment& environment);

}  // namespace tenon::pruning
