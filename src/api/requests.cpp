#include "api/requests.h"

#include <algorithm>

#include "compiler/build_options.h"
#include "compiler/port_types.h"
#include "driver/device.h"
#include "edit/files.h"
#include "io/text.h"
#include "runtime/engine.h"

namespace tenon {
namespace {

constexpr std::array<std::string_view, 3> kHeadKeys = {"task", "layout", "keypoints"};

PortTypes checked(const PortTypes& types) {
  for (const auto& [name, dtype] : types) parse_port_type(name_of(dtype));
  return types;
}

BuildOptions with_changes(BuildOptions built, const CompileOptions& options) {
  if (!options.precision.empty()) built.precision = parse_precision(options.precision);
  if (!options.layer_precisions.empty()) built.layer_precisions.clear();
  for (const auto& [pattern, precision] : options.layer_precisions)
    built.layer_precisions.push_back(parse_layer_precision(format("{}={}", pattern, precision)));
  if (!options.shapes.empty()) built.import.shapes.clear();
  for (const auto& [name, shape] : options.shapes) built.import.shapes[name] = parse_shape_range(shape);
  if (!options.input_types.empty()) built.input_types = checked(options.input_types);
  if (!options.output_types.empty()) built.output_types = checked(options.output_types);
  if (!options.kernels.empty()) built.kernels = choice_named<KernelSet>("kernels", options.kernels, kKernelSetNames);
  return built;
}

std::optional<int> device_of(const CompileOptions& options) {
  if (options.device == "cpu" || (options.device.empty() && !has_gpu())) return std::nullopt;
  return options.device.empty() ? 0 : find_device(options.device);
}

}  // namespace

Loadable Loadable::open(const std::string& path) {
  Bytes bytes = map_file(path, "model or engine");
  return is_engine(bytes) ? from_bytes(std::move(bytes), path) : Loadable{{.model = read_model(path)}};
}

Loadable Loadable::from_bytes(Bytes bytes, std::string name) {
  if (is_engine(bytes)) return {{.engine = EngineFile(bytes, std::move(name))}, bytes};
  return {{.model = SourceModel{std::move(name), std::move(bytes)}}};
}

Loadable Loadable::from_model(const OnnxModel& model) { return {{.model = edit::to_source(model.content())}}; }

BuildRequest request_to_build(const ModelFile& file, const CompileOptions& options, ProgressCallback progress) {
  const bool can_rebuild = file.engine && file.engine->has_source();
  return {.options = with_changes(can_rebuild ? saved_build_options(*file.engine) : BuildOptions(), options),
          .environment = {.device = device_of(options),
                          .architectures = options.architectures,
                          .cache_folder = options.cache_folder.value_or(default_cache_folder()),
                          .read_only_cache = options.read_only_cache,
                          .progress = std::move(progress),
                          .notice = options.log ? options.log : [](std::string_view) {}}};
}

BuildRequest request_to_run(const ModelFile& file, const CompileOptions& options, ProgressCallback progress) {
  if (!options.architectures.empty() || options.strip)
    fail(ErrorCode::kInvalidArgument, "architectures and strip are options of building an engine, not of running one");
  if (file.engine) {
    const BuildOptions unset;
    const bool asks = !options.precision.empty() || !options.kernels.empty() ||
                      save_build_options(with_changes(unset, options)) != save_build_options(unset);
    const BuildOptions saved = asks ? saved_build_options(*file.engine) : unset;
    if (asks && save_build_options(with_changes(saved, options)) != save_build_options(saved)) {
      fail(ErrorCode::kInvalidArgument,
           "{} is an engine, so its precision, shapes, types and kernels were settled when it was built: {}. Build it "
           "again to change them.",
           quote(file.engine->name()), printable(save_build_options(saved)));
    }
  }
  BuildRequest request = request_to_build(file, options, std::move(progress));
  if (const std::optional<int> device = request.environment.device) {
    // The runtime's own refusal gives each plan's reason.
    if (file.engine && !options.allow_rebuild && !best_plan(*file.engine, device_info(*device)))
      engine_from_file(*file.engine, *device);
    return request;
  }
  if (!options.allow_cpu && !options.device.empty())
    fail(ErrorCode::kInvalidArgument, "the device is the CPU, which allow_cpu forbids");
  if (!options.allow_cpu) fail(ErrorCode::kNoDevice, "allow_cpu forbids running on the CPU, and {}", why_no_gpu());
  if (options.device.empty()) request.environment.notice(format("running on the CPU: {}", why_no_gpu()));
  return request;
}

DetectorChoices image_choices_of(const CompileOptions& options) {
  DetectorChoices choices = {.image = {.config_paths = options.preprocess_files}};
  if (!options.labels.empty()) choices.image.flags.labels = options.labels;
  for (const auto& [key, text] : options.image_settings) {
    if (key == "task") {
      choices.head.task = choice_named<DetectionTask>(key, text, kTaskNames);
    } else if (key == "layout") {
      choices.head.layout = choice_named<HeadLayout>(key, text, kLayoutNames);
    } else if (key == "keypoints") {
      choices.head.keypoints = parse_keypoint_shape(text);
    } else if (std::ranges::count(kChoiceKeys, key) > 0) {
      choose(choices.image.flags, key, text);
    } else {
      fail(ErrorCode::kInvalidArgument, "there is no image setting {}. They are {}, {}", quote(key),
           join(kChoiceKeys, ", "), join(kHeadKeys, ", "));
    }
  }
  return choices;
}

void check_scratch(size_t scratch_bytes, const CompileOptions& options) {
  if (!options.max_scratch_bytes || scratch_bytes <= *options.max_scratch_bytes) return;
  fail(ErrorCode::kOutOfMemory,
       "the network needs {} bytes of scratch memory, and max_scratch_bytes is {}. Raise it, or build for smaller "
       "shapes or a narrower precision.",
       scratch_bytes, *options.max_scratch_bytes);
}

}  // namespace tenon
