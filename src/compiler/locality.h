// Sets the kernels' CacheHints. They change no result.
#pragma once

#include <span>

#include "kernels/task/candidate.h"

namespace tenon {

/// Has each step start at the end where the step that feeds it finished, which is the part still in the L2 cache.
/// The program must have its dataflow recorded.
void alternate_directions(std::span<const Launch> launches, Program& program);

/// Has short steps fetch the weights of the next into the L2 cache, since a short step cannot hide the wait for its
/// own. Step i's constants lie from `constant_starts[i]` up to the next start.
void look_ahead(std::span<const Launch> launches, std::span<const int64_t> constant_starts, Program& program);

}  // namespace tenon
