// Jobs for the models that run beside a detector, or that no build knows by their outputs.
#pragma once

#include "api/job.h"

namespace tenon {

/// An engine that has no preprocessing and holds its model gives way to that model, with a notice.
void build_again_if_unprepared(BuildJob& job);

/// If the file is a model that leaves its batch open and no other size, and the options give no shape, they get a range
/// for it. Otherwise it would take one image at a time.
void allow_batches(const ModelFile& file, EngineOptions& options);

}  // namespace tenon
