#pragma once

#include <vector>

#include "ir/graph.h"

namespace tenon {

/// For each node, the node whose result it takes as an epilogue, or -1.
///   y = primitive(...); z = map(y, sides...)  ->  one kernel, which never stores y
std::vector<int> find_epilogue_hosts(const Graph& graph);

/// For people: why a map that has no host is not done by the kernel that makes its input. Empty if none makes one.
std::string why_not_fused(const Graph& graph, const Uses& uses, const Node& map);

}  // namespace tenon
