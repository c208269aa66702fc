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

/// Where trials are built and run.
struct TrialSite {
  std::optional<int> device;     ///< With none, the CPU backend stands in, and rounds what a GPU would.
  BuildEnvironment environment;  ///< Without a device of its own, the kernels are not tuned.
};

/// Runs a network that `prepare_network` has prepared. An overflow is no error, and shows in the outputs.
TensorMap run_prepared(Graph network, const TensorMap& inputs, const BuildOptions& options, const TrialSite& site);

/// As `run_prepared`, but gives the results of all storing nodes. Their types and the fusions stay as they were.
std::map<ValueId, Tensor> run_probed(const Graph& network, const TensorMap& inputs, const BuildOptions& options,
                                     const TrialSite& site);

}  // namespace tenon
