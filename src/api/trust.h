// A model's metadata may hold CUDA source, which can read and write all of its process's GPU memory. Such a model is a
// program, and is taken only from a caller who says that it may be one.
#pragma once

#include "api/options.h"
#include "tenon/model.h"

namespace tenon {

/// Trusted if the program itself added all its CUDA source.
ModelFile file_of(const OnnxModel& model);

/// Throws kInvalidArgument if the file is a model with CUDA source that neither it nor the options vouch for.
void require_trust(const ModelFile& file, const EngineOptions& options);

}  // namespace tenon
