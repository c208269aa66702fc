#include "quantization.h"

#include <algorithm>

#include "console.h"
#include "detect_options.h"
#include "driver/device.h"
#include "edit/files.h"

namespace tenon::cli {
namespace {

constexpr int kMostSamples = 1'000'000;

std::vector<std::string> sources_given(const Arguments& arguments) {
  std::vector<std::string> given;
  for (const char* name : {"--calibration", "--calibration-cache", "--timing-only"})
    if (arguments.has(name)) given.emplace_back(name);
  return given;
}

int most_samples(const Arguments& arguments) {
  return count_from(arguments, "--samples", SampleOptions().most, kMostSamples);
}

}  // namespace

void check_scale_options(const Arguments& arguments, bool needs_one) {
  const std::vector<std::string> given = sources_given(arguments);
  if (given.size() > 1) wrong_usage("give {} or {}, not both", given[0], given[1]);
  if (given.empty() && needs_one) wrong_usage("say where the samples are with --calibration FOLDER");
  most_samples(arguments);
  if (arguments.has("--samples") && !arguments.has("--calibration")) wrong_usage("--samples needs --calibration");
}

Samples samples_from(const Arguments& arguments, const SourceModel& model, const ImportOptions& import) {
  return open_samples(
      *arguments.get("--calibration"), model,
      {import, image_options_from(arguments), detector_choices(arguments).head, most_samples(arguments), notice});
}

QuantizedModel quantize_as_asked(const Arguments& arguments, const SourceModel& model,
                                 const std::optional<Samples>& samples, const QuantizeOptions& options,
                                 const BuildRequest& request) {
  if (samples) {
    if (!request.environment.device && !arguments.has("--device")) notice("calibrating on the CPU: " + why_no_gpu());
    return quantize_model(model, *samples, options, request.environment);
  }
  if (const auto path = arguments.get("--calibration-cache"))
    return quantize_from_cache(model, read_calibration_cache(*path), request.options.import, options,
                               request.environment);
  return quantize_for_timing(model, request.options.import, options);
}

std::string summary_of(const QuantizedModel& result, Precision precision) {
  std::string text =
      format("{} of {} layers in {}", result.quantized_layers(), result.layers.size(), name_of(precision));
  if (!result.error) return text;
  if (result.held_out_samples == 0) return text + format(", with an error of {:.2g} on the one sample", *result.error);
  return text + format(", with an error of {:.2g} on {} held out", *result.error,
                       number_of(result.held_out_samples, "sample"));
}

ModelFile prepared_model(const Arguments& arguments, ModelFile file) {
  check_scale_options(arguments, false);
  file = with_plugins(arguments, std::move(file));
  const std::vector<std::string> given = sources_given(arguments);
  if (given.empty()) return file;
  const Precision precision = precision_from_name(arguments.get("--precision").value_or("")).value_or(Precision::kTf32);
  if (!is_8_bit(precision)) wrong_usage("{} needs --precision int8 or --precision fp8", given.front());
  if (file.engine) {
    wrong_usage("{} is an engine. Give {} with the ONNX model that it was built from.", quote(file.engine->name()),
                given.front());
  }
  const SourceModel source = file.source();
  if (is_quantized(source)) {
    if (given.front() == "--timing-only") return file;
    fail(ErrorCode::kInvalidArgument,
         "{} has Q/DQ nodes, which give its scales. Leave out {}, or start from the float model.", quote(source.name),
         given.front());
  }
  Arguments on_one_device = arguments;
  if (const auto devices = arguments.get("--device"))
    on_one_device.set("--device", {devices->substr(0, devices->find(','))});
  const BuildRequest request = build_request(on_one_device, file);
  std::optional<Samples> samples;
  if (arguments.has("--calibration")) samples = samples_from(arguments, source, request.options.import);
  const QuantizeOptions options = {.precision = precision, .layer_precisions = request.options.layer_precisions};
  const QuantizedModel result = quantize_as_asked(arguments, source, samples, options, request);
  notice(summary_of(result, precision));
  return {.model = edit::to_source(result.model)};
}

}  // namespace tenon::cli
