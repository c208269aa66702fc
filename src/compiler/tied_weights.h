#pragma once

#include <map>

#include "ir/graph.h"
#include "kernels/task/view.h"

namespace tenon {

/// For each matrix product whose weights are a table of embeddings, turned: a view of that table, by the weights'
/// value. The engine then holds the table once.
std::map<ValueId, View> find_tied_weights(const Graph& graph);

}  // namespace tenon
