// Which of a graph's nodes Tenon takes.
#pragma once

#include "onnxruntime/graphs.h"

namespace tenon::ort {

struct Claims {
  /// Each can run as one node: no path leaves it and comes back. The indices ascend.
  std::vector<std::vector<int>> parts;
  /// By node, why it is left to other providers. Empty for one that is taken, or that another provider already has.
  std::vector<std::string> reasons;
};

/// Why Tenon cannot take the node, as far as its operator and those of its subgraphs show. Empty if it may.
std::string missing_operator(const HostGraph& graph, const onnx::Node& node);

/// The fewest parts that hold every node which the importer accepts. `is_free` tells, by node, which are on offer.
Claims claim_nodes(const HostGraph& graph, const std::vector<bool>& is_free);

}  // namespace tenon::ort
