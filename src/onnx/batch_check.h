#pragma once

#include "ir/graph.h"

namespace tenon::onnx {

/// Throws, naming the node, unless the graph treats each index of the symbol `batch` as a sample of its own, so that
/// running a batch equals running its samples one by one. Errs on the side of refusing.
void check_samples_are_independent(const Graph& graph, const Dim& batch);

}  // namespace tenon::onnx
