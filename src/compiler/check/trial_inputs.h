// Inputs made up for a network whose user gave none.
#pragma once

#include <map>

#include "ir/graph.h"

namespace tenon {

/// Seeded: floats in [-1, 1), and integers 0 or 1 so that they are safe as indices. An input that `shapes` does not
/// name follows the others where it shares a dimension with them, and is typical elsewhere.
TensorMap random_inputs(const Signature& signature, const std::map<std::string, std::vector<int64_t>>& shapes);

/// `given`, and seeded values for the other inputs, shaped as `random_inputs` shapes them. Floats lie in [-1, 1). An
/// integer that picks from a table covers the table, one of 8 bits covers its type, and any other is 0 or 1.
TensorMap trial_inputs(const Graph& graph, const TensorMap& given);

}  // namespace tenon
