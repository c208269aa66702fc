// Changes to an imported graph, and to its bodies, without which it could not be probed. Each returns whether it made
// any.
#pragma once

#include "ir/graph.h"

namespace tenon {

/// Has random operators draw the same numbers in every run, on every device.
bool fix_seeds(Graph& graph);

/// Ends each loop that has no limit of its own after a few turns, since on made-up data it may never end.
bool limit_loops(Graph& graph);

}  // namespace tenon
