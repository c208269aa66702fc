#pragma once

#include <functional>
#include <span>

#include "ir/graph.h"

namespace tenon::cpu {

/// The outputs of one node that is no host step. They may share elements with the inputs, which are never written to.
std::vector<Tensor> run_node(const Graph& graph, const Node& node, std::span<const Tensor> inputs,
                             std::span<const int64_t> symbol_values);

/// As `run_node`, for any node. A host step sets its symbols.
std::vector<Tensor> run_step(const Graph& graph, const Node& node, std::span<const Tensor> inputs,
                             std::span<int64_t> symbol_values);
/// Hears of each node as it ends.
using NodeObserver = std::function<void(const Node&)>;
/// The outputs of a graph or a body whose inputs fit `symbol_values`.
std::vector<Tensor> run_body(const Graph& graph, std::span<const Tensor> inputs, std::span<int64_t> symbol_values,
                             const NodeObserver& observer = {});

/// Runs a graph on all cores, keeping only the tensors still needed. Checks the inputs' names, types and shapes.
TensorMap run(const Graph& graph, const TensorMap& inputs, const NodeObserver& observer = {});

}  // namespace tenon::cpu
