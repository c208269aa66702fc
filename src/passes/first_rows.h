// Computing a part of a batch whose size the model fixes.
#pragma once

#include "ir/graph.h"

namespace tenon {

/// The first input's leading size if that is a constant, else 1.
int64_t fixed_batch(const Graph& graph);

/// A graph with the same inputs, whose outputs hold only the first `rows` of the fixed batch. A node that mixes the
/// rows is still computed whole, with all before it, so the results are right for any graph. An output with no batch
/// stays whole, as does a graph with host steps.
Graph first_rows(Graph graph, int64_t rows);

/// The part of a whole output that such a graph gives in this shape. `whole` itself if the shape is of no such part.
Tensor first_rows(const Tensor& whole, const std::vector<int64_t>& shape);

}  // namespace tenon
