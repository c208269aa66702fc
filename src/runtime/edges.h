#pragma once

#include <span>
#include <vector>

#include "engine/plan.h"

namespace tenon {

/// For each step of `running` (ascending indices into `steps`), the places in `running` that it must wait for. A step
/// that does not run passes its dependencies on. Edges that others imply are left out, because the driver runs a chain
/// faster than a web that means the same.
std::vector<std::vector<int>> edges_between(std::span<const Step> steps, std::span<const int> running);

}  // namespace tenon
