#include "api/renewal.h"

#include "api/widening.h"
#include "driver/device.h"
#include "runtime/engine.h"

namespace tenon {

std::string old_engine_notice(const EngineFile& engine, std::string_view cure) {
  return format("{} is in format 1, whose kernels notice no overflow and no bad index. {}", quote(engine.name()), cure);
}

void renew_old_engine(BuildJob& job, const EngineOptions& options) {
  const std::optional<int> device = job.request.environment.device;
  if (!job.file.engine || !device || job.file.engine->watches_faults()) return;
  const EngineFile old = *job.file.engine;
  if (!best_plan(old, device_info(*device))) return;
  const auto& notice = job.request.environment.notice;
  if (!can_rebuild(job, options) || options.scales.timing_only)
    return notice(old_engine_notice(old, "Build it again with `tenon build`"));

  BuildRequest request = job.request;
  request.add_stages = [&](Graphs& graphs) { add_stages_of(old.settings(), graphs); };
  notice(old_engine_notice(old, "It is being rebuilt from the model inside it, and `tenon build` on it saves that"));
  try {
    EngineContents contents = build_engine(job.file, request);
    contents.source = old.source();
    job.file = {.engine = EngineFile(serialize_engine(contents), old.name())};
    job.request.options.widened = saved_build_options(*job.file.engine).widened;
  } catch (const Error& error) {
    // As where there is no NVRTC, or this release refuses the model.
    notice(format("{} runs as it is, since it cannot be rebuilt: {}", quote(old.name()), error.what()));
  }
}

}  // namespace tenon
