// What several passes do to a graph.
#pragma once

#include "ir/graph.h"

namespace tenon {

/// Removes the nodes marked in `erased`, keeping the others' order.
void erase_nodes(Graph& graph, const std::vector<bool>& erased);
/// Appends those that `origins` lacks.
void merge_origins(std::vector<std::string>& origins, const std::vector<std::string>& more);

/// By value: the most nodes on a path to it from an input or a constant.
std::vector<int> depths_of(const Graph& graph);

}  // namespace tenon
