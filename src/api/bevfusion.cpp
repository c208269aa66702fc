#include "api/bevfusion.h"

#include <algorithm>
#include <filesystem>

#include "api/scales.h"
#include "engine/scales.h"
#include "io/text.h"
#include "perception/bev/cpu_runner.h"
#include "pipeline/bev/settings.h"
#include "pipeline/output_paths.h"
#include "runtime/engine.h"

namespace tenon {
namespace {

/// Empty if there is none.
std::string settings_path(const std::string& folder, const BevBuildOptions& build) {
  if (build.settings) return {};
  if (!build.settings_file.empty()) return build.settings_file;
  const std::string usual = folder + "/bevfusion.json";
  std::error_code ignored;
  return std::filesystem::exists(std::filesystem::symlink_status(usual, ignored)) ? usual : "";
}

BevSettings settings_for(const std::string& folder, const BevBuildOptions& build, const BuildEnvironment& environment) {
  if (build.settings) return *build.settings;
  const std::string path = settings_path(folder, build);
  std::vector<std::string> defaulted;
  BevSettings settings =
      parse_bev_settings(path.empty() ? "{}" : read_text_file(path, "settings file"), quote(path), &defaulted);
  if (!defaulted.empty())
    environment.notice(
        format("{}, so those of the published nuScenes models are taken: {}. A model that was trained "
               "otherwise needs its own",
               path.empty() ? format("{} has no bevfusion.json with settings", quote(folder))
                            : format("{} leaves some settings out", quote(path)),
               describe_keys(settings, defaulted)));
  return settings;
}

/// With BEVFusion's own default precision. Throws OptionError for what applies only to a single model.
EngineOptions for_bevfusion(EngineOptions options) {
  if (!options.plugins.empty() || !options.plugin_files.empty() || !options.scales.calibration.empty() ||
      !options.scales.calibration_cache.empty())
    wrong_options("BEVFusion takes its models as they are. Add plugins or scales to each model's own file");
  if (!options.build.names().contains("precision")) options.build.give(&BuildOptions::precision) = Precision::kFp16;
  options.scales.timing_only = false;
  return options;
}

std::array<const SourceModel*, 5> models_of(const BevSources& sources) {
  return {&sources.lidar, &sources.camera, &sources.vtransform, &sources.fuser, &sources.head};
}

BevNetwork network_for(const BevSources& sources, const std::string& folder, const BevBuildOptions& build,
                       const BuildRequest& request, bool for_gpu) {
  BevAssemblyOptions options = {.build = request.options, .keep_stages = build.keep_stages, .for_cpu = !for_gpu};
  for (const auto& [stage, name] : build.stage_precisions) options.stage_precisions[stage] = parse_precision(name);
  BevModels models = import_bev_models(sources, settings_for(folder, build, request.environment), build.keep_stages);
  for (const std::string& notice : models.notices) request.environment.notice(notice);
  return assemble_bev_network(std::move(models), options);
}

EngineContents compile_network(BevNetwork network, const BevSources& sources, const BuildRequest& request) {
  std::vector<NamedGraph> programs;
  programs.push_back(std::move(network.program));
  // What decides whether an architecture can do a precision.
  BuildOptions options = request.options;
  if (std::ranges::count(network.description.stages, "bf16", &BevStage::precision) > 0)
    options.precision = Precision::kBf16;
  EngineContents contents = {.settings = save_bev_description(network.description),
                             .plans = compile_prepared(programs, options, request.environment)};
  contents.settings[std::string(kBuildTopic)] = save_build_options(request.options);
  const bool is_made_up = std::ranges::any_of(
      models_of(sources), [](const SourceModel* model) { return scales_of(*model) == Scales::kMadeUp; });
  contents.settings[std::string(kScalesTopic)] = is_made_up ? kPlaceholderScales : kModelsOwnScales;
  return contents;
}

BevFusion open_engine(const std::string& path, const BevBuildOptions& build, const EngineOptions& options) {
  if (!is_engine(OpenFile(path, "model folder or engine").head()))
    fail(ErrorCode::kInvalidFile, "{} is no engine. Give one, or the folder that holds BEVFusion's five models",
         quote(path));
  const EngineFile file = EngineFile::open(path);
  if (build.settings || !build.settings_file.empty() || !build.stage_precisions.empty() || build.keep_stages ||
      !options.build.names().empty())
    fail(ErrorCode::kInvalidArgument,
         "{} is an engine, so its settings, precisions, kernels and outputs were settled when it was built. Build it "
         "again from the model folder to change them.",
         quote(path));
  check_scales_are_real({.engine = file}, options);
  const std::optional<int> device = device_named(options.device);
  if (!device)
    fail(ErrorCode::kNoDevice, "{} is an engine, which runs only on a GPU. For the CPU, give the model folder.",
         quote(path));
  return BevFusion(engine_from_file(file, *device));
}

}  // namespace

void build_bev_engine(const std::string& model_folder, const std::string& engine_path, const BevBuildOptions& build,
                      const EngineOptions& options) {
  const BuildRequest request = request_for({}, for_bevfusion(options));
  const BevSources sources = BevSources::read(model_folder);
  for (const SourceModel* model : models_of(sources)) check_not_among(engine_path, files_of(*model));
  check_not_among(engine_path, std::array{settings_path(model_folder, build)});
  // Opened first, so that a path that cannot be written costs no build.
  AtomicFile output(engine_path);
  write_engine(compile_network(network_for(sources, model_folder, build, request, true), sources, request), output);
  output.commit();
}

BevFusion open_bev_network(const std::string& path, const BevBuildOptions& build, const EngineOptions& options) {
  if (std::error_code ignored; !std::filesystem::is_directory(path, ignored)) return open_engine(path, build, options);
  const BuildRequest request = job_to_time({}, for_bevfusion(options)).request;
  const std::optional<int> device = request.environment.device;
  const BevSources sources = BevSources::read(path);
  for (const SourceModel* model : models_of(sources)) check_scales_are_real({.model = *model}, options);
  BevNetwork network = network_for(sources, path, build, request, device.has_value());
  if (!device) return bevfusion_on_cpu(std::move(network));
  EngineContents contents = compile_network(std::move(network), sources, request);
  return BevFusion(engine_from_plan(std::move(contents.plans.front()), *device, {}, std::move(contents.settings)));
}

void build_bevfusion(const std::string& model_folder, const std::string& engine_path, const BevBuildOptions& build,
                     const CompileOptions& options) {
  build_bev_engine(model_folder, engine_path, build, engine_options(options));
}

BevFusion open_bevfusion(const std::string& path, const BevBuildOptions& build, const CompileOptions& options) {
  return open_bev_network(path, build, engine_options(options));
}

}  // namespace tenon
