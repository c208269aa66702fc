#pragma once

#include "edit/types.h"
#include "prune/prune.h"

namespace tenon::pruning {

ModelCost cost_of(const edit::Body& graph, const edit::Types& types);
/// Of one convolution or matrix product; 0 for any other node. Empty if its sizes are not all known.
std::optional<int64_t> operations_of(const edit::Node& node, const edit::Types& types);

/// `changed` names tensors that both models have, from which the differences spread.
OutputError output_error(const edit::Model& original, const edit::Model& pruned,
                         const std::vector<std::string>& changed, const Samples& samples,
                         const BuildEnvironment& environment);

}  // namespace tenon::pruning
