#pragma once

#include "base/signature.h"
#include "compiler/schedule.h"

namespace tenon {

/// Finds the outputs that are an input with some elements replaced, as by TensorScatter, or with more after its end,
/// and sets their maps' `updated_side`. Gives Program::updated_inputs.
std::vector<int> find_updates(Schedule& schedule, const Signature& signature);

}  // namespace tenon
