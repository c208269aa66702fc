// A test's graph is one that a pass rewrites. Graphs that differ from it a little find the conditions that the pass
// forgot to check.
#pragma once

#include "ir/graph.h"

namespace tenon::testing {

/// Makes small random changes to the graph, and expects all passes together to keep each changed graph's results.
void expect_mutants_keep_their_results(const Graph& graph);

}  // namespace tenon::testing
