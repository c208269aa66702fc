#pragma once

#include <span>

#include "engine/plan.h"

namespace tenon {

/// Checks every index, count and constant offset that the runtime relies on, and throws kInvalidFile with a clause
/// that names the first fault. What depends on the shapes of a run is checked when they are known.
void validate(const Plan& plan, size_t constant_bytes);

/// The part of that which must hold before a Dim is made of the symbols.
void validate(std::span<const Symbol> symbols);

}  // namespace tenon
