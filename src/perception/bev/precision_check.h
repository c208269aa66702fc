// The check of BEVFusion's precision. The CPU runs a frame through the whole network in float32, and each model is then
// checked as any other is, on the inputs that it got there.
#pragma once

#include "compiler/check/verdict.h"
#include "perception/bev/assembly.h"

namespace tenon {

/// On `frame` if it is not null and runs, else on a made-up one. The record is that of the stage which fares worst.
Verdict check_bev_network(const BevModels& models, const BevAssemblyOptions& options,
                          const BuildEnvironment& environment, const BevFrame* frame);

/// As `widened_after_overflow`, for a run of `frame`.
std::optional<NodeNames> bev_widened_after_overflow(const BevModels& models, const BevAssemblyOptions& options,
                                                    const std::vector<std::string>& reported, const BevFrame& frame);

/// All five models' nodes, for naming some of them.
Graph nodes_of(const BevModels& models);

}  // namespace tenon
