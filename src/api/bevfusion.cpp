#include "api/bevfusion.h"

#include <filesystem>

#include "api/bev_build.h"
#include "api/renewal.h"
#include "api/scales.h"
#include "api/trust.h"
#include "io/text.h"
#include "pipeline/bev/runner.h"
#include "pipeline/bev/settings.h"
#include "pipeline/output_paths.h"
#include "runtime/engine.h"
#include "tenon/bev_files.h"

namespace tenon {
namespace {

std::string settings_path(const std::string& folder, const BevBuildOptions& build) {
  return build.settings_file.empty() ? folder + "/bevfusion.json" : build.settings_file;
}

BevSettings settings_for(const std::string& folder, const BevBuildOptions& build) {
  if (build.settings) return *build.settings;
  const std::string path = settings_path(folder, build);
  std::error_code ignored;
  if (path == kNuscenes && !std::filesystem::is_regular_file(path, ignored)) return {};
  if (build.settings_file.empty() && !std::filesystem::exists(std::filesystem::symlink_status(path, ignored))) {
    fail(ErrorCode::kInvalidArgument,
         "{} has no bevfusion.json, and its models do not say what geometry they were trained with. For the published "
         "ones, give --settings {}. For any other, write that file",
         quote(folder), kNuscenes);
  }
  return parse_stated_bev_settings(read_text_file(path, "settings file"), quote(path));
}

/// With BEVFusion's own default precision. Throws OptionError for what applies only to a single model.
EngineOptions for_bevfusion(EngineOptions options) {
  if (!options.plugins.empty() || !options.plugin_files.empty() || !options.scales.calibration.empty() ||
      !options.scales.calibration_cache.empty())
    wrong_options("BEVFusion takes its models as they are. Add plugins or scales to each model's own file");
  if (!options.check.probes.empty())
    wrong_options("BEVFusion is checked on a frame. Give check_frame, not check_inputs");
  if (!options.build.names().contains("precision")) options.build.give(&BuildOptions::precision) = Precision::kFp16;
  options.scales.timing_only = false;
  return options;
}

BevBuild build_of(BevSources sources, const std::string& folder, const BevBuildOptions& build, BuildRequest request,
                  const EngineOptions& options) {
  for (const SourceModel* model : models_of(sources)) require_trust({.model = *model}, options);
  return {std::move(sources), settings_for(folder, build), build, std::move(request),
          !options.build.names().contains("precision")};
}

BevProbe probe_of(const BevBuildOptions& build) {
  if (build.check_frame.empty()) return {};
  return [folder = build.check_frame](const BevSettings& settings, int point_columns) {
    return read_bev_frame(folder, settings, {.columns = point_columns});
  };
}

Engine loaded(const BevBuild& build, int device) {
  EngineContents contents = build.compile();
  return engine_from_plan(std::move(contents.plans.front()), device, {}, std::move(contents.settings));
}

BevFusion open_engine(const std::string& path, const BevBuildOptions& build, const EngineOptions& options) {
  if (!is_engine(OpenFile(path, "model folder or engine").head()))
    fail(ErrorCode::kInvalidFile, "{} is no engine. Give one, or the folder that holds BEVFusion's five models",
         quote(path));
  const EngineFile file = EngineFile::open(path);
  if (build.settings || !build.settings_file.empty() || !build.stage_precisions.empty() || build.keep_stages ||
      !build.check_frame.empty() || !options.build.names().empty())
    fail(ErrorCode::kInvalidArgument,
         "{} is an engine, so its settings, precisions, kernels and outputs were settled when it was built. Build it "
         "again from the model folder to change them.",
         quote(path));
  check_scales_are_real({.engine = file}, options);
  const std::optional<int> device = device_named(options.device);
  if (!device)
    fail(ErrorCode::kNoDevice, "{} is an engine, which runs only on a GPU. For the CPU, give the model folder.",
         quote(path));
  if (!file.watches_faults() && options.environment.notice)
    options.environment.notice(old_engine_notice(file, "Build it again from the model folder"));
  return BevFusion(engine_from_file(file, *device));
}

}  // namespace

void build_bev_engine(const std::string& model_folder, const std::string& engine_path, const BevBuildOptions& build,
                      const EngineOptions& options, const BevProbe& probe) {
  BuildRequest request = request_for({}, for_bevfusion(options));
  BevSources sources = BevSources::read(model_folder);
  for (const SourceModel* model : models_of(sources)) check_not_among(engine_path, files_of(*model));
  check_not_among(engine_path, std::array{settings_path(model_folder, build)});
  // Opened first, so that a path that cannot be written costs no build.
  AtomicFile output(engine_path);
  BevBuild network = build_of(std::move(sources), model_folder, build, std::move(request), options);
  network.check(probe ? probe : probe_of(build));
  write_engine(network.compile(), output);
  output.commit();
}

BevFusion open_bev_network(const std::string& path, const BevBuildOptions& build, const EngineOptions& options) {
  if (std::error_code ignored; !std::filesystem::is_directory(path, ignored)) return open_engine(path, build, options);
  BuildRequest request = job_to_time({}, for_bevfusion(options)).request;
  const std::optional<int> device = request.environment.device;
  BevSources sources = BevSources::read(path);
  for (const SourceModel* model : models_of(sources)) check_scales_are_real({.model = *model}, options);
  const auto network =
      std::make_shared<BevBuild>(build_of(std::move(sources), path, build, std::move(request), options));
  if (!device) return network->on_cpu();
  network->check(probe_of(build));
  const Engine engine = loaded(*network, *device);
  if (!options.allow_rebuild) return BevFusion(engine);
  return BevFusionAccess::make(engine, [network, gpu = *device](const Overflow& overflow, const BevFrame& frame) {
    return network->widen(overflow, frame) ? std::optional(loaded(*network, gpu)) : std::nullopt;
  });
}

void build_bevfusion(const std::string& model_folder, const std::string& engine_path, const BevBuildOptions& build,
                     const CompileOptions& options) {
  build_bev_engine(model_folder, engine_path, build, engine_options(options));
}

BevFusion open_bevfusion(const std::string& path, const BevBuildOptions& build, const CompileOptions& options) {
  return open_bev_network(path, build, engine_options(options));
}

}  // namespace tenon
