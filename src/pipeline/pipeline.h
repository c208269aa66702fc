// What the program needs of a Pipeline beyond the public API.
#pragma once

#include "pipeline/preprocessing.h"
#include "runtime/executor.h"
#include "tenon/pipeline.h"

namespace tenon {

/// One for each GPU, or one that runs on the host.
using Executors = std::vector<std::shared_ptr<Executor>>;

/// `preprocessing` replaces the one that the executors saved, and must have its crop.
Pipeline make_pipeline(Executors executors, PipelineOptions options = {},
                       std::optional<Preprocessing> preprocessing = {});

}  // namespace tenon
