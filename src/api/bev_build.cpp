#include "api/bev_build.h"

#include <algorithm>

#include "compiler/check/checker.h"
#include "compiler/check/overflow.h"
#include "engine/scales.h"
#include "perception/bev/cpu_runner.h"

namespace tenon {
namespace {

bool has_made_up_scales(const BevSources& sources) {
  return std::ranges::any_of(models_of(sources),
                             [](const SourceModel* model) { return scales_of(*model) == Scales::kMadeUp; });
}

}  // namespace

std::array<const SourceModel*, 5> models_of(const BevSources& sources) {
  return {&sources.lidar, &sources.camera, &sources.vtransform, &sources.fuser, &sources.head};
}

BevBuild::BevBuild(BevSources sources, const BevSettings& settings, const BevBuildOptions& build, BuildRequest request,
                   bool has_usual_precision)
    : sources_(std::move(sources)),
      request_(std::move(request)),
      has_usual_precision_(has_usual_precision),
      options_{.build = request_.options, .keep_stages = build.keep_stages} {
  for (const auto& [stage, name] : build.stage_precisions) options_.stage_precisions[stage] = parse_precision(name);
  models_ = import_bev_models(sources_, settings, build.keep_stages);
  for (const std::string& notice : models_.notices) request_.environment.notice(notice);
}

BevFusion BevBuild::on_cpu() const {
  BevAssemblyOptions options = options_;
  options.for_cpu = true;
  return bevfusion_on_cpu(assemble_bev_network(models_, options));
}

std::string BevBuild::key_of_verdict() const {
  std::string text = format_bev_settings(models_.network.settings);
  for (const auto& [stage, precision] : options_.stage_precisions) text += format(" {}={}", stage, name_of(precision));
  SourceModel all = {.onnx = Bytes::own(std::move(text))};
  for (const SourceModel* model : models_of(sources_)) {
    const std::string place = std::to_string(all.external_data.size());
    all.external_data[place] = model->onnx;
    for (const auto& [location, bytes] : model->external_data)
      all.external_data[format("{}/{}", place, location)] = bytes;
  }
  return verdict_key(all, options_.build, site_of_check(request_.environment), {});
}

void BevBuild::check(const BevProbe& probe) {
  const BuildEnvironment& environment = request_.environment;
  record_.why_not = has_made_up_scales(sources_) ? "its scales are made up" : request_.check.why_not;
  if (!record_.why_not.empty()) return;
  // These first, so that neither wrong options nor the lack of a target cost a check.
  const std::vector<BevStage> stages = assemble_bev_network(models_, options_).description.stages;
  architectures_of(environment);
  if (std::ranges::count(stages, "fp32", &BevStage::precision) == std::ssize(stages) &&
      options_.build.layer_precisions.empty()) {
    record_.why_not = "fp32 needs no check";
    return;
  }

  const std::optional<BevFrame> frame =
      probe ? probe(models_.network.settings, models_.network.point_columns) : std::nullopt;
  const Cache cache = cache_named(environment, "checks");
  const std::string key = key_of_verdict();
  std::optional<Verdict> verdict = frame ? std::nullopt : read_verdict(cache.get(key).value_or(""));
  if (!verdict) {
    verdict = check_bev_network(models_, options_, environment, frame ? &*frame : nullptr);
    if (!frame && verdict->record.why_not.empty()) cache.put(key, save_verdict(*verdict));
  }
  announce_verdict(*verdict, nodes_of(models_), options_.build, environment);
  options_.build.widened = std::move(verdict->widened);
  record_ = std::move(verdict->record);
  if (!record_.is_owed || !has_usual_precision_) return;
  environment.notice(
      "so the network is built in fp32, which is slower. --precision fp16 takes that precision unchecked");
  options_.build.precision = Precision::kFp32;
}

EngineContents BevBuild::compile() const {
  BevNetwork network = assemble_bev_network(models_, options_);
  std::vector<NamedGraph> programs;
  programs.push_back(std::move(network.program));
  // What decides whether an architecture can do a precision.
  BuildOptions options = options_.build;
  if (std::ranges::count(network.description.stages, "bf16", &BevStage::precision) > 0)
    options.precision = Precision::kBf16;
  EngineContents contents = {.settings = save_bev_description(network.description),
                             .plans = compile_prepared(programs, options, request_.environment)};
  contents.settings[std::string(kBuildTopic)] = save_build_options(options_.build);
  contents.settings[std::string(kCheckTopic)] = save_check_record(record_);
  contents.settings[std::string(kScalesTopic)] = has_made_up_scales(sources_) ? kPlaceholderScales : kModelsOwnScales;
  return contents;
}

bool BevBuild::widen(const Overflow& overflow, const BevFrame& frame) {
  std::optional<NodeNames> widened = bev_widened_after_overflow(models_, options_, overflow.origins, frame);
  if (!widened) return false;
  NodeNames added = *widened;
  std::erase_if(added, [&](const std::string& name) { return options_.build.widened.contains(name); });
  request_.environment.notice(
      format("a frame overflowed fp16 and needs {} in fp32, so the network is being built again",
             describe_nodes(added, nodes_of(models_))));
  options_.build.widened = std::move(*widened);
  return true;
}

}  // namespace tenon
