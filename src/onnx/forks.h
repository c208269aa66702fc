// A rank that only the run knows, as after a Squeeze of a size that may be 1. The node and those that depend on it are
// lowered once for each rank, in the branches of an If that ends where the ranks agree again.
#pragma once

#include "onnx/importer.h"

namespace tenon::onnx {

/// Whether `condition`, which is 0 or 1, holds wherever this node runs, if that is known.
std::optional<bool> known_answer(Lowering& n, const Dim& condition);
/// The same, but it throws Undecided if that is not known.
bool answer(Lowering& n, const Dim& condition);

/// Lowers the first of `nodes`, which threw Undecided, and as many others as it takes. Gives those that are left.
/// Throws RanksDiffer if one of `wanted` has no one rank.
std::vector<const Node*> lower_fork(Importer& importer, Scope& scope, std::span<const Node* const> nodes,
                                    const std::set<std::string>& wanted, const Dim& condition);

}  // namespace tenon::onnx
