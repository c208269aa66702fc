#include "api/scales.h"

#include "compiler/quantization_record.h"
#include "driver/device.h"
#include "edit/files.h"

namespace tenon {

std::optional<Samples> samples_for(const SourceModel& model, const EngineOptions& options) {
  if (options.scales.calibration.empty()) return std::nullopt;
  return open_samples(options.scales.calibration, model,
                      {options.build.over().import, options.stages.image, options.stages.head,
                       options.scales.samples.value_or(kUsualSamples), options.environment.notice});
}

QuantizedModel quantize_as_asked(const SourceModel& model, const std::optional<Samples>& samples,
                                 const QuantizeOptions& method, const EngineOptions& options,
                                 const BuildRequest& request) {
  const BuildEnvironment& environment = request.environment;
  if (samples) {
    if (!environment.device && options.device.empty()) environment.notice("calibrating on the CPU: " + why_no_gpu());
    return quantize_model(model, *samples, method, environment);
  }
  const std::string& cache = options.scales.calibration_cache;
  if (cache.empty()) return quantize_for_timing(model, request.options.import, method);
  return quantize_from_cache(model, read_calibration_cache(cache), request.options.import, method, environment);
}

std::string summary_of(const QuantizedModel& result, Precision precision) {
  std::string text =
      format("{} of {} layers in {}", result.quantized_layers(), result.layers.size(), name_of(precision));
  if (!result.error) return text;
  const size_t held_out = result.held_out_samples;
  return text +
         format(", with an error of {:.2g} on {}", *result.error,
                held_out == 0 ? "the one sample" : format("{} sample{} held out", held_out, held_out == 1 ? "" : "s"));
}

ModelFile with_scales(ModelFile file, const EngineOptions& options, const BuildRequest& request, CheckOptions* check) {
  const ScaleOptions& scales = options.scales;
  if (scales.calibration.empty() && scales.calibration_cache.empty() && !scales.timing_only) return file;
  const std::string_view flag = scales.timing_only           ? "--timing-only"
                                : scales.calibration.empty() ? "--calibration-cache"
                                                             : "--calibration";
  const bool has_scales = file.engine || is_quantized(*file.model);
  if (scales.timing_only && has_scales) return file;
  QuantizeOptions method = scales.method.value_or(QuantizeOptions{.precision = options.build.over().precision});
  method.layer_precisions = request.options.layer_precisions;
  if (!is_8_bit(method.precision)) wrong_options("{} needs --precision int8 or --precision fp8", flag);
  if (file.engine)
    wrong_options("{} is an engine. Give {} with the ONNX model that it was built from.", quote(file.name()), flag);
  if (has_scales) {
    fail(ErrorCode::kInvalidArgument,
         "{} has Q/DQ nodes, which give its scales. Leave out {}, or start from the float model.", quote(file.name()),
         flag);
  }
  const std::optional<Samples> samples = samples_for(*file.model, options);
  const QuantizedModel result = quantize_as_asked(*file.model, samples, method, options, request);
  if (samples && check != nullptr && check->probes.empty()) {
    constexpr size_t kProbes = 4;
    for (const Sample& sample : spread_of(samples->items, kProbes)) check->probes.push_back(sample.read());
    check->skips_misfits = true;
  }
  request.environment.notice(summary_of(result, method.precision));
  SourceModel source = edit::to_source(result.model);
  source.name = file.name();
  return {.model = std::move(source)};
}

void check_scales_are_real(const ModelFile& file, const EngineOptions& options) {
  if (options.scales.timing_only) return;
  const Scales scales = file.engine ? scales_of(*file.engine) : scales_of(*file.model);
  if (scales == Scales::kMadeUp)
    refuse_made_up_scales(file.name(), "use `tenon bench`, or give --timing-only (timing_only in Python and C++)");
  if (scales == Scales::kUnrecorded && options.environment.notice)
    options.environment.notice(format("{}: {}", quote(file.name()), kUnrecordedScalesWarning));
}

}  // namespace tenon
