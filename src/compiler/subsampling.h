#pragma once

#include "compiler/schedule.h"

namespace tenon {

/// Moves each map of some of a convolution's pixels, such as the copy for a strided shortcut, to right after that
/// convolution, whose kernel may then store them. The groups must be lone tasks.
void hoist_subsampling(Schedule& schedule);

}  // namespace tenon
