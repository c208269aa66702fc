#pragma once

#include "ir/graph.h"

namespace tenon::cpu {

/// What a run starts from.
struct Binding {
  std::vector<Tensor> inputs;  ///< In the order of the graph's.
  std::vector<int64_t> symbol_values;
};

/// Throws kInvalidArgument for a wrong name, type or shape.
Binding bind_inputs(const Graph& graph, const TensorMap& inputs);

}  // namespace tenon::cpu
