// Sets the kernels' CacheHints. They change no result.
#pragma once

#include <span>

#include "tune/linker.h"

namespace tenon {

/// Has each step start at the end where the step that feeds it finished, which is the part still in the L2 cache.
/// The program must have its dataflow recorded.
void alternate_directions(std::span<const Launch> launches, Program& program);

/// Has short steps fetch the weights of the next into the L2 cache, since a short step cannot hide the wait for its
/// own. `constants` has each step's.
void look_ahead(std::span<const Launch> launches, std::span<const ByteRange> constants, Program& program);

}  // namespace tenon
