#pragma once

#include <vector>

#include "ir/graph.h"

namespace tenon {

/// For each node, the node whose result it takes as an epilogue, or -1.
///   y = primitive(...); z = map(y, sides...)  ->  one kernel, which never stores y
std::vector<int> find_epilogue_hosts(const Graph& graph);

}  // namespace tenon
