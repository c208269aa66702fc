#include "trtexec/network.h"

#include <algorithm>

#include "driver/device.h"
#include "edit/files.h"
#include "passes/precisions.h"
#include "plugin/files.h"
#include "prune/prune.h"
#include "quantize/quantize.h"
#include "trtexec/shapes.h"

namespace tenon::trtexec {
namespace {

/// The flags only permit, so the quickest that they permit is taken.
Precision float_precision(const Options& options, const Log& log) {
  const Precision plain = options.has("noTF32") ? Precision::kFp32 : Precision::kTf32;
  if (options.has("stronglyTyped")) {
    for (const char* flag : {"fp16", "bf16", "int8", "fp8", "best"})
      if (options.has(flag))
        log.warning(format("--{} has no effect: with --stronglyTyped, the model sets the types", flag));
    return plain;
  }
  if (options.has("fp16") || options.has("best")) return Precision::kFp16;
  return options.has("bf16") ? Precision::kBf16 : plain;
}

std::string as_shell_pattern(const std::string& name) {
  std::string pattern;
  for (const char c : name) pattern += c == '?' || c == '[' || c == '\\' ? std::string{'\\', c} : std::string{c};
  return pattern;
}

std::vector<LayerPrecision> layer_precisions(const Graph& graph, const Options& options, const Log& log) {
  if (!options.layer_precisions.empty() && options.precision_constraints == "none") {
    log.warning(
        "--layerPrecisions and --layerOutputTypes have no effect without --precisionConstraints=obey or prefer");
    return {};
  }
  const auto give_up = [&](const std::string& cause) {
    if (options.precision_constraints == "obey")
      fail(ErrorCode::kInvalidArgument, "{}. Correct it, or give --precisionConstraints=prefer", cause);
    log.warning(cause);
  };
  std::vector<LayerPrecision> layers;
  for (const auto& [name, type] : options.layer_precisions) {
    const std::optional<Precision> precision = precision_from_name(type);
    if (!precision) continue;  // Integers keep their types anyway.
    if (is_8_bit(*precision)) {
      give_up(format("{} cannot be forced into {}, which a layer runs in wherever it has scales", quote(name), type));
      continue;
    }
    const LayerPrecision layer = {as_shell_pattern(name), *precision};
    try {
      const Precisions matched(graph, *precision, {&layer, 1});
      layers.push_back(layer);
    } catch (const Error&) {
      give_up(format("The model computes no node or tensor named {}", quote(name)));
    }
  }
  return layers;
}

PortTypes port_types(std::string_view flag, const std::vector<IoFormat>& formats, const std::vector<Port>& ports,
                     const Log& log) {
  static const std::map<std::string, DType> kFloats = {
      {"fp32", DType::kF32}, {"fp16", DType::kF16}, {"bf16", DType::kBF16}};
  if (formats.size() > 1 && formats.size() != ports.size())
    fail(ErrorCode::kInvalidArgument, "--{} has {} entries; give one, or all {}", flag, formats.size(), ports.size());
  PortTypes types;
  for (size_t i = 0; i < ports.size() && !formats.empty(); ++i) {
    const Port& port = ports[i];
    const std::string& name = formats[formats.size() == 1 ? 0 : i].type;
    const DType dtype = name.empty()             ? port.dtype
                        : kFloats.contains(name) ? kFloats.at(name)
                                                 : dtype_from_name(name).value();
    if (dtype == port.dtype) continue;
    if (is_float(port.dtype) && (is_float(dtype) || dtype == DType::kU8)) {
      types[port.name] = dtype;
    } else if (is_float(dtype) && formats.size() == 1 && ports.size() > 1) {
      log.warning(format("--{}: {} stays {}", flag, quote(port.name), name_of(port.dtype)));
    } else {
      fail(ErrorCode::kUnsupported, "--{}: {} is {} and cannot become {}. Floats can become fp32, fp16, bf16 or uint8",
           flag, quote(port.name), name_of(port.dtype), name);
    }
  }
  return types;
}

SourceModel with_int8_scales(const SourceModel& source, const Options& options, const BuildRequest& request,
                             const Log& log) {
  // TensorRT's ranges are symmetric.
  const QuantizeOptions how = {.activations = Activations::kSymmetric,
                               .layer_precisions = request.options.layer_precisions};
  if (options.has("calib")) {
    const CalibrationCache cache = read_calibration_cache(options.calibration_cache);
    return edit::to_source(quantize_from_cache(source, cache, request.options.import, how, request.environment).model);
  }
  try {
    return edit::to_source(quantize_for_timing(source, request.options.import, how).model);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kInvalidArgument) throw;
    log.warning(format("No layer runs in int8: {}", error.what()));
    return source;
  }
}

void choose_architectures(const Options& options, BuildEnvironment& environment) {
  std::vector<std::string>& architectures = environment.architectures = options.architectures;
  if (options.hardware_compatibility != "ampere+") return;
  if (architectures.empty() && environment.device)
    architectures.push_back(native_arch(device_info(*environment.device)));
  architectures.emplace_back("compute_80");
}

}  // namespace

ModelFile prepare_model(const ModelFile& file, const Options& options, BuildRequest& request, const Log& log) {
  SourceModel source = with_plugin_files(file.source(), options.plugins);
  BuildOptions& build = request.options;
  build.import.shapes = build_shapes(source, options, log);
  build.precision = float_precision(options, log);
  choose_architectures(options, request.environment);
  if (options.has("inputIOFormats") || options.has("outputIOFormats") || !options.layer_precisions.empty()) {
    const Graph graph = import_model(source, build.import).graph;
    build.layer_precisions = layer_precisions(graph, options, log);
    build.input_types = port_types("inputIOFormats", options.input_formats, signature_of(graph).inputs, log);
    build.output_types = port_types("outputIOFormats", options.output_formats, signature_of(graph).outputs, log);
  }
  if (options.sparsity == "force") {
    log.warning(
        "--sparsity=force zeroes two of every four weights, which changes the results. `tenon prune` also refits them");
    source = edit::to_source(prune_model(source, std::nullopt, {.import = build.import}, request.environment).model);
  }

  const bool wants_int8 = (options.has("int8") || options.has("best")) && !options.has("stronglyTyped");
  const bool has_scales = (wants_int8 || options.has("fp8")) && is_quantized(source);
  if (options.has("calib") && (!wants_int8 || has_scales))
    log.warning(has_scales ? "--calib has no effect: the model has Q/DQ nodes"
                           : "--calib has no effect without --int8");
  if (options.has("fp8") && !has_scales)
    log.warning("--fp8 has no effect on a model without Q/DQ nodes; `tenon quantize --precision fp8` adds them");
  if (wants_int8 && !has_scales) source = with_int8_scales(source, options, request, log);
  if (options.has("noTF32") && build.precision == Precision::kFp32 && (wants_int8 || has_scales)) {
    fail(ErrorCode::kUnsupported,
         "--noTF32 makes every layer exact float32, so none would run in 8 bits. Leave it out, or add --fp16");
  }
  source.name = options.onnx;
  return {.model = std::move(source)};
}

}  // namespace tenon::trtexec
