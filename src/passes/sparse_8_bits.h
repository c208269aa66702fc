#pragma once

#include "passes/precisions.h"

namespace tenon {

bool has_sparse_ranges(const Graph& graph);

/// A step of `use_8_bits`: under int8, makes scaled products of the sparse convolutions that have ranges, and says in
/// `remarks` why the others stay in floats.
void quantize_sparse_layers(Graph& graph, const Precisions& precisions, std::map<std::string, std::string>& remarks);

}  // namespace tenon
