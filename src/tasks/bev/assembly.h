// BEVFusion's stages as one graph.
#pragma once

#include "compiler/compiler.h"
#include "tasks/bev/models.h"

namespace tenon {

struct BevAssemblyOptions {
  /// For the GPU: the precision, the layers' precisions and the kernels. Without them, the graph is for the CPU.
  std::optional<BuildOptions> build;
  std::map<std::string, Precision> stage_precisions;
  bool keep_stages = false;
};

struct BevNetwork {
  BevDescription description;
  NamedGraph program;  ///< Ready for `compile_prepared`, or for the CPU backend.
};

/// Each stage is optimised on its own, at its own precision. Throws kInvalidArgument for a stage or a pattern that
/// names nothing, and for 8 bits where there are no scales.
BevNetwork assemble_bev_network(BevModels models, const BevAssemblyOptions& options);

}  // namespace tenon
