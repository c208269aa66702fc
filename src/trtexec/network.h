#pragma once

#include "api/job.h"
#include "trtexec/options.h"

namespace tenon::trtexec {

/// Fills in `engine` from the flags, and makes the job of it. Its model is pruned and quantised as they ask.
BuildJob job_from_flags(const ModelFile& file, const Options& options, EngineOptions& engine, const Log& log);

}  // namespace tenon::trtexec
