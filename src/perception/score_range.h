#pragma once

#include "ir/graph.h"

namespace tenon {

/// Whether the graph itself keeps a value from 0 to 1, whatever its inputs: with a softmax or a sigmoid, say, and any
/// reshaping, averaging or quantising after it. Such a value times one number, as in percentages, counts too.
bool gives_probabilities(const Graph& graph, ValueId scores);

}  // namespace tenon
