// BEVFusion's stages as one graph.
#pragma once

#include "compiler/compiler.h"
#include "perception/bev/models.h"

namespace tenon {

struct BevAssemblyOptions {
  BuildOptions build;
  std::map<std::string, Precision> stage_precisions;
  bool keep_stages = false;
  bool for_cpu = false;  ///< The same layers are in 8 bits as on a GPU, and all others in float32.
};

struct BevNetwork {
  BevDescription description;
  NamedGraph program;  ///< Ready for `compile_prepared`, or for the CPU backend.
};

/// With the stage's precision, and only the patterns that match in it.
BuildOptions options_of_stage(const StageGraph& stage, const BevAssemblyOptions& options);
/// The stage as it is joined to the others if any node is widened: with float32 for each float port.
StageGraph with_wide_ports(StageGraph stage);

/// Each stage is optimised on its own, at its own precision. Throws kInvalidArgument for a stage or a pattern that
/// names nothing, and for 8 bits where there are no scales.
BevNetwork assemble_bev_network(BevModels models, const BevAssemblyOptions& options);

}  // namespace tenon
