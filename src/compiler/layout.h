#pragma once

#include <vector>

#include "ir/graph.h"
#include "kernels/gpus/target.h"

namespace tenon {

/// For each value, the strides that it should have if it gets a buffer of its own: what the tensor-core kernels that
/// read it need, else what lets a reshape of it cost nothing, else what its producer writes best.
std::vector<Shape> choose_strides(const Graph& graph, const Target& target);

}  // namespace tenon
