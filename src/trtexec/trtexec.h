#pragma once

#include "compiler/compiler.h"
#include "trtexec/options.h"

namespace tenon::trtexec {

/// Builds or loads, runs, and reports. `environment` gives the cache and the callbacks; the flags choose the GPU.
void execute(const Options& options, BuildEnvironment environment, const Log& log);

}  // namespace tenon::trtexec
