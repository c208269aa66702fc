#pragma once

#include "ir/graph.h"

namespace tenon {

/// `given`, and seeded values for the other inputs, shaped as `random_inputs` shapes them. Floats lie in [-1, 1). An
/// integer that picks from a table covers the table, one of 8 bits covers its type, and any other is 0 or 1.
TensorMap trial_inputs(const Graph& graph, const TensorMap& given);

}  // namespace tenon
