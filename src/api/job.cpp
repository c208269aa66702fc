#include "api/job.h"

#include <algorithm>

#include "api/renewal.h"
#include "api/scales.h"
#include "api/trust.h"
#include "driver/device.h"
#include "edit/files.h"
#include "onnx/notes.h"
#include "perception/usual_stages.h"
#include "pipeline/output_paths.h"
#include "plugin/files.h"
#include "runtime/engine.h"

namespace tenon {
namespace {

void refuse_if_it_has_own_runner(const ModelFile& file) {
  if (!file.engine) return;
  const Settings& settings = file.engine->settings();
  if (const auto found = settings.find(std::string(kOwnRunnerTopic)); found != settings.end())
    fail(ErrorCode::kInvalidArgument, "{} is {}", quote(file.name()), printable(found->second));
}

void check_fallbacks(const ModelFile& file, const EngineOptions& options, const BuildEnvironment& environment) {
  if (const std::optional<int> device = environment.device) {
    // The runtime's own refusal gives each plan's reason.
    if (file.engine && !options.allow_rebuild && !best_plan(*file.engine, device_info(*device)))
      engine_from_file(*file.engine, *device);
    return;
  }
  if (!options.allow_cpu && !options.device.empty()) wrong_options("the device is the CPU, which allow_cpu forbids");
  if (!options.allow_cpu) fail(ErrorCode::kNoDevice, "allow_cpu forbids running on the CPU, and {}", why_no_gpu());
  if (options.device.empty()) environment.notice(format("running on the CPU: {}", why_no_gpu()));
}

/// An engine cannot grow a bound once it is deployed, so it is not left with a guess.
void require_bounds(const std::set<std::string>& unbounded) {
  if (unbounded.empty()) return;
  fail(ErrorCode::kInvalidArgument,
       "{} {} a size from data, and nothing in the model bounds it. Give --max-size N for all such sizes, or "
       "--max-size NODE=N for one node's",
       join(unbounded, " and ", [](const std::string& node) { return "node " + quote(node); }),
       unbounded.size() == 1 ? "takes" : "each take");
}

BuildJob with_model_changes(ModelFile file, BuildRequest request, const EngineOptions& options) {
  std::vector<std::string> kept = files_to_keep(file, options);
  ModelFile changed = with_scales(with_plugins(std::move(file), options), options, request, &request.check);
  return {std::move(changed), std::move(request), std::move(kept)};
}

}  // namespace

BuildRequest request_for(const ModelFile& file, const EngineOptions& options) {
  check_options(options);
  require_trust(file, options);
  const bool can_rebuild = file.engine && file.engine->has_source();
  const BuildOptions saved = can_rebuild ? saved_build_options(*file.engine) : BuildOptions();
  BuildRequest request = {
      .options = options.build.over(saved), .environment = options.environment, .check = options.check};
  // Another precision fails in other layers.
  if (request.options.precision != saved.precision) request.options.widened.clear();
  // So may a check that can be made this time.
  if (can_rebuild && saved.precision == Precision::kTf32 && check_record_in(file.engine->settings()).is_owed)
    request.options.widened.clear();
  request.environment.device = device_named(options.device);
  if (!request.environment.notice) request.environment.notice = [](std::string_view) {};
  return request;
}

ModelFile with_plugins(ModelFile file, const EngineOptions& options) {
  if (options.plugins.empty() && options.plugin_files.empty()) return file;
  if (file.engine) {
    wrong_options("{} is an engine, which holds its plugins. To change one, build it again from the ONNX model.",
                  quote(file.name()));
  }
  SourceModel source = file.source();
  if (!options.plugins.empty()) {
    OnnxModel model(edit::load_model(source));
    for (const Plugin& plugin : options.plugins) model = plugin.add_to(model);
    source = edit::to_source(model.content());
    source.name = file.name();
  }
  return {.model = with_plugin_files(source, options.plugin_files)};
}

BuildJob job_to_build(ModelFile file, const EngineOptions& options) {
  refuse_if_it_has_own_runner(file);
  BuildRequest request = request_for(file, options);
  request.add_stages = [choices = options.stages, notice = request.environment.notice](Graphs& graphs) {
    add_usual_stages(graphs, choices, notice);
  };
  return with_model_changes(std::move(file), std::move(request), options);
}

BuildJob job_to_time(ModelFile file, const EngineOptions& options) {
  refuse_if_it_has_own_runner(file);
  refuse_settled_options(file, options);
  BuildRequest request = request_for(file, options);
  check_fallbacks(file, options, request.environment);
  return with_model_changes(std::move(file), std::move(request), options);
}

BuildJob job_to_run(ModelFile file, const EngineOptions& options) {
  check_scales_are_real(file, options);
  BuildJob job = job_to_time(std::move(file), options);
  renew_old_engine(job, options);
  return job;
}

void refuse_settled_options(const ModelFile& file, const EngineOptions& options) {
  if (!file.engine) return;
  const auto refuse = [&](std::string_view what) {
    wrong_options("{} is an engine, so {} was settled when it was built. To change it, give it to `tenon build`.",
                  quote(file.name()), what);
  };
  if (!options.environment.architectures.empty()) refuse("--arch");
  if (!options.environment.source_folder.empty()) refuse("--line-info");
  if (options.strip) refuse("--strip");
  if (options.build.names().empty()) return;
  const BuildOptions saved = saved_build_options(*file.engine);
  const std::vector<OptionText> built = describe_build_options(saved);
  const std::vector<OptionText> wanted = describe_build_options(options.build.over(saved));
  for (const std::string& name : options.build.names()) {
    const auto value_in = [&](const std::vector<OptionText>& texts) {
      const auto found = std::ranges::find(texts, name, &OptionText::name);
      return found == texts.end() ? "the default" : printable(found->value);
    };
    if (!options.allow_restating || value_in(built) != value_in(wanted))
      refuse(format("its choice of {} ({})", name, value_in(built)));
  }
}

void require_target(const EngineOptions& options) {
  if (!options.environment.architectures.empty() || device_named(options.device)) return;
  fail(ErrorCode::kNoDevice,
       "there is no GPU to build for. Name the GPUs that will run the engine, as in --arch sm_80,sm_90a, or give the "
       "model itself to `tenon run`, which works on the CPU.\n{}",
       options.device.empty() ? why_no_gpu() : "");
}

std::vector<std::string> files_to_keep(const ModelFile& file, const EngineOptions& options) {
  std::vector<std::string> paths = file.model ? files_of(*file.model) : std::vector<std::string>();
  paths.insert(paths.end(), {options.scales.calibration, options.scales.calibration_cache});
  std::ranges::transform(options.stages.image.configs, std::back_inserter(paths), &ImageConfigFile::path);
  std::ranges::transform(options.plugin_files, std::back_inserter(paths), plugin_path);
  return paths;
}

EngineContents build_contents(const BuildJob& job, const EngineOptions& options) {
  BuildRequest request = job.request;
  request.add_stages = [&](Graphs& graphs) {
    if (job.file.model) require_bounds(graphs.unbounded);
    // Checked only now, so that a fault in the model is found on any machine.
    require_target(options);
    if (job.request.add_stages) job.request.add_stages(graphs);
  };
  EngineContents contents = build_engine(job.file, request);
  for (const Plan& plan : contents.plans) check_scratch(plan.programs.front().arena_bytes, options);
  if (!options.strip) contents.source = onnx::without_notes(job.file.source());
  return contents;
}

std::vector<Plan> build_engine_file(ModelFile file, const std::string& path, const EngineOptions& options) {
  check_not_among(path, files_to_keep(file, options));
  // These first, so that neither fault costs a calibration or a build.
  AtomicFile output(path);
  if (!options.scales.calibration.empty()) require_target(options);
  EngineContents contents = build_contents(job_to_build(std::move(file), options), options);
  write_engine(contents, output);
  output.commit();
  return std::move(contents.plans);
}

void check_scratch(size_t scratch_bytes, const EngineOptions& options) {
  if (!options.max_scratch_bytes || scratch_bytes <= *options.max_scratch_bytes) return;
  fail(ErrorCode::kOutOfMemory,
       "the network needs {} bytes of scratch memory, and max_scratch_bytes is {}. Raise it, or build for smaller "
       "shapes or a narrower precision.",
       scratch_bytes, *options.max_scratch_bytes);
}

}  // namespace tenon
