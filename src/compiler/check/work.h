// What a run on the CPU costs, and probes cut down to a budget.
#pragma once

#include "ir/graph.h"

namespace tenon {

/// Work is counted in the operations of a matrix product, of which a core does some 50 G in a second.
constexpr double kGigaOperations = 1e9;
/// The most that the CPU does for one run of a check.
constexpr double kMostWork = 400 * kGigaOperations;

/// Infinite if the CPU cannot run the graph. Sizes that depend on data count as typical, and loops as running to their
/// limit.
double work_of(const Graph& graph, const TensorMap& inputs);

struct Probe {
  TensorMap inputs;
  int64_t rows = 1;  ///< Of the graph's fixed batch, for `first_rows`.
  double work = 0;   ///< Of those.
};

/// As many of the first rows of the batch as `wanted_work` pays for, and at least one.
Probe probe_within(const Graph& graph, const TensorMap& inputs, double wanted_work);

/// From `trial_inputs`. Sizes are typical, but those of the batch shrink to meet `wanted_work`, and others to meet
/// kMostWork.
Probe seeded_probe(const Graph& graph, double wanted_work);

}  // namespace tenon
