#include "api/requests.h"
#include "binding.h"
#include "io/text.h"
#include "quantize/quantize.h"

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
nb::tuple quantize(const Loadable& source, const Path& calibration, const CompileOptions& options,
                   const nb::dict& settings) {
  const BuildRequest request = request_to_build(source.file, options, check_signals);
  const QuantizeOptions chosen = options_of(settings, request.options);
  const int most_samples = setting<int>(settings, "samples");
  QuantizedModel result;
  {
    const WithoutGil unlocked;
    const SourceModel model = source.file.source();
    const DetectorChoices images = image_choices_of(options);
    const Samples samples =
        open_samples(calibration.text, model,
                     {request.options.import, images.image, images.head, most_samples, request.environment.notice});
    result = quantize_model(model, samples, chosen, request.environment);
  }
  nb::list layers;
  for (const QuantizedLayer& layer : result.layers)
    layers.append(nb::make_tuple(layer.name, layer.type, layer.float_reason, layer.error));
  return nb::make_tuple(OnnxModel(std::move(result.model)), result.error, layers);
}

}  // namespace

void bind_quantization(nb::module_& module) { module.def("quantize", quantize); }

}  // namespace tenon::python
