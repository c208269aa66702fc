#pragma once

#include <span>

#include "ir/graph.h"

namespace tenon::cpu {

/// The outputs of one node. They may share elements with the inputs, which are never written to.
std::vector<Tensor> run_node(const Graph& graph, const Node& node, std::span<const Tensor> inputs,
                             std::span<const int64_t> symbol_values);

/// Runs a graph on all cores, keeping only the tensors still needed. Checks the inputs' names, types and shapes.
TensorMap run(const Graph& graph, const TensorMap& inputs);

}  // namespace tenon::cpu
