#include "api/image_jobs.h"

#include "api/open_sizes.h"

namespace tenon {

void build_again_if_unprepared(BuildJob& job) {
  const std::optional<EngineFile>& engine = job.file.engine;
  if (!engine || !engine->has_source() || engine->settings().contains(std::string(kPreprocessingTopic))) return;
  if (job.request.environment.device) {
    job.request.environment.notice(
        format("{} has no preprocessing, so it is being rebuilt from the model inside it. To save that, give `tenon "
               "build` --preprocess FILE or --fit crop.",
               quote(job.file.name())));
  }
  job.file = {.model = engine->source()};
}

void allow_batches(const ModelFile& file, EngineOptions& options) {
  if (!file.model || !options.build.over().import.shapes.empty()) return;
  const std::vector<OpenInput> inputs = open_inputs(*file.model, {});
  if (inputs.size() != 1 || !inputs[0].axes || !has_open_size(inputs) || has_open_size(inputs, 1)) return;
  std::vector<DimRange>& ranges = options.build.give(&ImportOptions::shapes)[inputs[0].name];
  for (const OpenInput::Axis& axis : *inputs[0].axes)
    ranges.push_back(axis.size ? DimRange{*axis.size, *axis.size, *axis.size} : DimRange{1, 16, 32});
}

}  // namespace tenon
