#pragma once

#include "compiler/schedule.h"

namespace tenon {

/// Sets `View::largest` and `Task::largest_result` throughout a schedule of lone tasks, whatever the inputs may be. A
/// norm or a clipped activation caps the products that follow it, whose kernels then need not watch for an overflow.
void bound_magnitudes(Schedule& schedule);

}  // namespace tenon
