#pragma once

#include "compiler/build.h"
#include "trtexec/options.h"

namespace tenon::trtexec {

/// The model with its plugins, pruned and quantised as the flags ask. Sets `request.options`, and the architectures.
ModelFile prepare_model(const ModelFile& file, const Options& options, BuildRequest& request, const Log& log);

}  // namespace tenon::trtexec
