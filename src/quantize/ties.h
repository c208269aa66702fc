// Two 1x1 convolutions whose results are added, as at a residual block's shortcut, run as one product if their integer
// sums have the same scale. Neither result is then stored or rounded.
#pragma once

#include "quantize/options.h"
#include "quantize/placement.h"

namespace tenon::quantization {

/// It takes integer sums, and a scale for each channel.
bool allows_ties(const QuantizeOptions& options);

/// Nothing unless the compiler could make one product of the two.
std::optional<Tie> tie_of(const edit::Body& graph, const Placement& placement, std::array<int, 2> layers);

/// By tied layer: the scale of each channel's weights under these grids, which is at least what it would be alone.
using TiedScales = std::map<int, std::vector<double>>;
TiedScales tied_scales(const Placement& placement, const std::vector<Grid>& grids);

}  // namespace tenon::quantization
