// Made-up sites for a sparse network.
#pragma once

#include "ir/graph.h"

namespace tenon {

/// Inputs whose sites fill half of a block in the grid's corner, so that each has neighbours and gaps as on a surface.
/// Nothing unless the graph takes coordinates.
std::optional<TensorMap> trial_sites(const Graph& graph);

}  // namespace tenon
