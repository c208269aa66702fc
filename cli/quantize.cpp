#include <algorithm>
#include <cmath>

#include "api/scales.h"
#include "compiler/quantization_record.h"
#include "console.h"
#include "edit/files.h"
#include "io/text.h"
#include "json.h"
#include "options.h"
#include "pipeline/stopwatch.h"
#include "quantize/plot.h"

namespace tenon::cli {
namespace {

constexpr int kMostAnalysisSamples = 100'000;
constexpr std::array<std::string_view, 2> kPrecisionNames = {"int8", "fp8"};
constexpr std::array<std::string_view, 2> kWeightsNames = {"per-channel", "per-tensor"};

void refuse_with(const Arguments& arguments, std::string_view cause, std::initializer_list<const char*> options) {
  for (const char* option : options)
    if (arguments.has(option)) wrong_usage("{} does not go with {}", option, cause);
}

QuantizeOptions quantize_options(const Arguments& arguments) {
  QuantizeOptions options;
  if (choice_from<int>(arguments, "--precision", kPrecisionNames) == 1) options.precision = Precision::kFp8;
  options.method = choice_from<RangeMethod>(arguments, "--method", kRangeMethodNames).value_or(options.method);
  options.activations =
      choice_from<Activations>(arguments, "--activations", kActivationsNames).value_or(options.activations);
  options.per_channel = choice_from<int>(arguments, "--weights", kWeightsNames) != 1;
  options.bias_correction = !arguments.has("--no-bias-correction");
  options.smoothing = !arguments.has("--no-smoothing");
  options.analysis = !arguments.has("--no-analysis");
  if (const auto text = arguments.get("--percentile")) {
    options.percentile = parse_number(*text).value_or(0);
    if (options.percentile <= 50 || options.percentile > 100)
      wrong_usage("--percentile is a number above 50 and up to 100, such as 99.99, not {}", quote(*text));
  }
  if (const auto text = arguments.get("--max-error")) {
    options.max_error = parse_number(*text).value_or(-1);
    if (*options.max_error < 0) wrong_usage("--max-error is a number such as 0.05, not {}", quote(*text));
  }
  if (arguments.has("--analysis-samples"))
    options.analysis_samples = count_from(arguments, "--analysis-samples", 1, kMostAnalysisSamples);
  for (const std::string& pattern : arguments.all("--keep-float"))
    options.layer_precisions.push_back({pattern, Precision::kFp16});

  if (!options.analysis) refuse_with(arguments, "--no-analysis", {"--max-error", "--analysis-samples", "--plot"});
  if (options.precision == Precision::kFp8 && options.activations == Activations::kZeroPoint)
    wrong_usage("fp8 has no zero point");
  for (const char* source : {"--calibration-cache", "--timing-only"}) {
    if (!arguments.has(source)) continue;
    refuse_with(arguments, source,
                {"--method", "--percentile", "--activations", "--max-error", "--analysis-samples", "--plot",
                 "--write-calibration-cache"});
  }
  return options;
}

void check_quantize_outputs(const Arguments& arguments, const ModelFile& file) {
  const auto outputs = {"--output", "--plot", "--write-calibration-cache"};
  check_outputs_differ(arguments, outputs);
  for (const char* option : outputs) {
    const std::optional<std::string> path = arguments.get(option);
    if (!path) continue;
    check_not_an_input(*path, arguments, file);
    // A path that cannot be written should cost no calibration.
    const AtomicFile trial(*path);
  }
}

std::string_view name_of(RangeMethod method) { return kRangeMethodNames.at(static_cast<size_t>(method)); }

Json layer_json(const QuantizedLayer& layer) {
  const bool is_quantized = layer.float_reason.empty();
  const Json input = !layer.grid ? Json()
                                 : Json::object({{"dtype", tenon::name_of(layer.grid->dtype)},
                                                 {"scale", double{layer.grid->scale}},
                                                 {"zero_point", layer.grid->zero_point},
                                                 {"method", layer.method ? Json(name_of(*layer.method)) : Json()}});
  return Json::object({{"name", layer.name},
                       {"operator", layer.type},
                       {"quantized", is_quantized},
                       {"reason", Json::or_null(layer.float_reason)},
                       {"error", layer.error},
                       {"input", input}});
}

void print_json(const QuantizedModel& result, const QuantizeOptions& options, const std::string& path, double seconds) {
  print_line(Json::object({{"model", path},
                           {"precision", tenon::name_of(options.precision)},
                           {"seconds", seconds},
                           {"error", result.error},
                           {"max_error", result.analysis_samples > 0 ? Json(result.max_error) : Json()},
                           {"samples", Json::object({{"calibration", result.calibration_samples},
                                                     {"analysis", result.analysis_samples},
                                                     {"held_out", result.held_out_samples}})},
                           {"smoothed_tensors", result.smoothed_tensors},
                           {"quantized_layers", result.quantized_layers()},
                           {"layers", Json::array(result.layers, layer_json)}})
                 .text());
}

void print_layers(const QuantizedModel& result, Precision precision) {
  std::vector<std::vector<std::string>> rows = {{"Layer", "Error", "Input", "Range", "Method", "Precision"}};
  for (const QuantizedLayer& layer : result.layers) {
    const auto& grid = layer.grid;
    rows.push_back(
        {layer.name, layer.error ? format("{:.4f}", *layer.error) : "",
         std::string(grid ? tenon::name_of(grid->dtype) : ""),
         grid ? format("{:.3g}..{:.3g}", grid->lowest() * grid->scale, grid->highest() * grid->scale) : "",
         std::string(layer.method ? name_of(*layer.method) : ""),
         layer.float_reason.empty() ? std::string(tenon::name_of(precision)) : "float: " + layer.float_reason});
  }
  print_table(rows);
  print_line("");
}

int quantize(const Arguments& arguments) {
  const Stopwatch watch;
  if (!arguments.has("--output")) wrong_usage("say where the quantised model goes with -o OUT.onnx");
  const QuantizeOptions options = quantize_options(arguments);
  check_values(arguments);
  if (!arguments.has("--calibration") && !arguments.has("--calibration-cache") && !arguments.has("--timing-only"))
    wrong_usage("say where the samples are with --calibration FOLDER");
  const ModelFile file = ModelFile::open(*arguments.get("MODEL"));
  check_quantize_outputs(arguments, file);
  const EngineOptions building = options_from(arguments);
  const SourceModel source = with_plugins(file, building).source();
  const BuildRequest request = request_for(file, building);

  const std::optional<Samples> samples = samples_for(source, building);
  const QuantizedModel result = quantize_as_asked(source, samples, options, building, request);
  std::optional<AtomicFile> plot, cache;
  if (const auto path = arguments.get("--plot")) plot.emplace(*path).write(plot_sensitivity(result, options));
  if (const auto path = arguments.get("--write-calibration-cache"))
    cache.emplace(*path).write(
        format_calibration_cache(calibrate_cache(source, samples.value(), options, request.environment)));
  const std::string path = *arguments.get("--output");
  edit::save_model(result.model, path);
  if (plot) plot->commit();
  if (cache) cache->commit();

  if (arguments.has("--timing-only")) notice(std::string(kTimingOnlyWarning));
  const double seconds = watch.seconds();
  if (arguments.has("--json")) {
    print_json(result, options, path, seconds);
    return kDone;
  }
  print_layers(result, options.precision);
  print_line(format("Wrote {} in {:.1f} s: {}", printable(path), seconds, summary_of(result, options.precision)));
  return kDone;
}

std::vector<Option> calibration_options() {
  return in_group("Calibration", build_options({"--calibration", "--samples", "--calibration-cache", "--timing-only",
                                                "--device", "--shape", "--plugin", "--trust-plugins", "--cache-dir",
                                                "--read-only-cache", "--no-cache"}));
}

}  // namespace

Command quantize_command() {
  return {"quantize",
          "Calibrate a float model on samples, and write it as INT8 or FP8 Q/DQ ONNX",
          {{{"MODEL", "MODEL", "A float ONNX model"},
            {"-o,--output", "OUT.onnx", "Where the quantised model goes"},
            {"--precision", "TYPE", "int8 (default) or fp8"},
            {"--max-error", "NUMBER",
             format("The outputs' relative error allowed; the worst layers stay in float to meet it (default: {:g}; "
                    "for an image classifier, by how clearly its top class leads)",
                    kUsualMaxError)},
            {"--keep-float", "PATTERN", "Leave the layers that match in float, such as '/head/*'", true},
            {"--method", "NAME",
             "How ranges are found: auto (default: for each tensor), minmax, entropy, percentile or mse"},
            {"--percentile", "NUMBER", "The share of values that the percentile method keeps (default: 99.99)"},
            {"--activations", "KIND", "auto (default: for each tensor), symmetric (int8) or zero-point (uint8)"},
            {"--weights", "KIND", "per-channel (default) or per-tensor"},
            {"--no-bias-correction", "", "Leave the biases as they are"},
            {"--no-smoothing", "", "Do not even out (int8) or centre (fp8) the layers' input channels"},
            {"--no-analysis", "", "Do not measure each layer's error, and so quantise all that can be"},
            {"--analysis-samples", "N", "The samples that each layer's error is measured on (default: 4 to 64)"},
            {"--plot", "FILE.svg", "Draw each layer's error"},
            {"--write-calibration-cache", "FILE", "Also write the ranges as a TensorRT calibration cache"},
            json_option()},
           calibration_options(),
           image_options()},
          quantize};
}

}  // namespace tenon::cli
