// Seeing inside an engine: the tensors that it stores, on a GPU or as the CPU backend imitates them.
#pragma once

#include "compiler/compiler.h"

namespace tenon {

/// How a convolution, a matrix product or an attention rounds its operands, and which those are.
struct Product {
  Multiply multiply = Multiply::kExact;
  size_t operands = 0;  ///< The node's first inputs. None for any other node.
};
Product product_of(const Node& node);

/// Whether the node gives its inputs' elements as they are.
bool only_moves(const Node& node);

/// By node: whether it computes a result that reaches memory. One that a map takes over in its kernel does not.
std::vector<bool> find_storing_nodes(const Graph& network);

/// Runs a network that `prepare_network` has prepared. With no device in `environment`, the CPU backend runs it and
/// rounds what a GPU would: stored tensors, and the operands of 16-bit products.
TensorMap run_prepared(Graph network, const TensorMap& inputs, const BuildOptions& options,
                       const BuildEnvironment& environment);

/// As `run_prepared`, but gives the results of all storing nodes. Their types and the fusions stay as they were.
std::map<ValueId, Tensor> run_probed(const Graph& network, const TensorMap& inputs, const BuildOptions& options,
                                     const BuildEnvironment& environment);

}  // namespace tenon
