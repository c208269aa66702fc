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
/// All seeded, at these values of the graph's symbols.
TensorMap trial_inputs_at(const Graph& graph, const std::vector<int64_t>& symbol_values);

/// The floats' running sums along their longest axis, brought back to the range that they had. Like sound and pictures,
/// and unlike noise, these are strong at low frequencies and faint at high ones.
TensorMap smoothed(TensorMap inputs);

}  // namespace tenon
