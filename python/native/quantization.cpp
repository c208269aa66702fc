#include "api/job.h"
#include "api/scales.h"
#include "binding.h"
#include "io/text.h"

namespace tenon::python {
namespace {

template <class T>
T setting(const nb::dict& settings, const char* name) {
  return nb::cast<T>(settings[name]);
}

QuantizeOptions options_of(const nb::dict& settings, const BuildOptions& build) {
  if (!is_8_bit(build.precision)) fail(ErrorCode::kInvalidArgument, "a model is quantised to int8 or fp8");
  return {.precision = build.precision,
          .method = choice_named<RangeMethod>("method", setting<std::string>(settings, "method"), kRangeMethodNames),
          .percentile = setting<double>(settings, "percentile"),
          .activations = choice_named<Activations>("activations", setting<std::string>(settings, "activations"),
                                                   kActivationsNames),
          .per_channel = setting<bool>(settings, "per_channel"),
          .bias_correction = setting<bool>(settings, "bias_correction"),
          .smoothing = setting<bool>(settings, "smoothing"),
          .analysis = setting<bool>(settings, "analysis"),
          .max_error = setting<std::optional<double>>(settings, "max_error"),
          .layer_precisions = build.layer_precisions};
}

/// The model, its error, and for each layer the name, the operator, why it is in float, and its error.
nb::tuple quantize(const ModelFile& source, const EngineOptions& options, const nb::dict& settings) {
  const BuildRequest request = request_for(source, options);
  const QuantizeOptions chosen = options_of(settings, request.options);
  QuantizedModel result;
  {
    const WithoutGil unlocked;
    const SourceModel model = with_plugins(source, options).source();
    result = quantize_model(model, samples_for(model, options).value(), chosen, request.environment);
  }
  nb::list layers;
  for (const QuantizedLayer& layer : result.layers)
    layers.append(nb::make_tuple(layer.name, layer.type, layer.float_reason, layer.error));
  return nb::make_tuple(OnnxModel(std::move(result.model)), result.error, layers);
}

}  // namespace

void bind_quantization(nb::module_& module) { module.def("quantize", quantize); }

}  // namespace tenon::python
