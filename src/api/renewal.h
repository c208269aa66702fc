// Engines of format 1, whose kernels notice no fault and whose precision was never checked.
#pragma once

#include "api/job.h"

namespace tenon {

/// Puts a new build in the place of such an engine, if one of its plans would otherwise run. Where there is no model,
/// no NVRTC or no leave to rebuild, it says what the engine lacks.
void renew_old_engine(BuildJob& job, const EngineOptions& options);

/// That notice alone, with the cure.
std::string old_engine_notice(const EngineFile& engine, std::string_view cure);

}  // namespace tenon
