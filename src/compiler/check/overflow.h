// Widening the layers that leave float16's range.
#pragma once

#include "compiler/check/widening.h"

namespace tenon {

/// After a run in which the `reported` nodes overflowed: `options.widened` with those added. If the run's `inputs` are
/// not empty and the CPU can afford them, it adds all others that would overflow, or nearly. Nothing if that is no
/// cure, as where a layer precision or a port's type asks for float16.
std::optional<NodeNames> widened_after_overflow(const Graph& imported, BuildOptions options,
                                                const std::vector<std::string>& reported, const TensorMap& inputs);

/// Such as "2 nodes ('a', 'b')". A long list is cut short.
std::string describe_nodes(const NodeNames& nodes, const Graph& imported);

}  // namespace tenon
