// Hazards, followed into branches and loops and out of them.
#pragma once

#include "passes/hazards.h"

namespace tenon {

struct NestedHazards {
  std::vector<Hazards> of_value;
  std::vector<NestedHazards> of_body;  ///< Of each node's bodies in turn.
};

NestedHazards find_nested_hazards(const Graph& graph);

}  // namespace tenon
