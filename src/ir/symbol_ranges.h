#pragma once

#include "ir/graph.h"

namespace tenon {

/// The graph with a narrower range, or another typical value, for one of its symbols. A range of one value makes its
/// sizes constants. The graph must have no bodies and no plugins.
Graph with_range(Graph graph, const Symbol& symbol);

}  // namespace tenon
