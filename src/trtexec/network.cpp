#include "trtexec/network.h"

#include <algorithm>

#include "api/trust.h"
#include "driver/device.h"
#include "edit/files.h"
#include "passes/precisions.h"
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

BuildJob job_with_int8_scales(const ModelFile& file, const Options& options, EngineOptions engine, const Log& log) {
  const ScaleOptions none = engine.scales;
  // TensorRT's ranges are symmetric.
  engine.scales = {.calibration_cache = options.calibration_cache,
                   .timing_only = !options.has("calib"),
                   .method = QuantizeOptions{.activations = Activations::kSymmetric}};
  try {
    return job_to_build(file, engine);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kInvalidArgument || options.has("calib")) throw;
    log.warning(format("No layer runs in int8: {}", error.what()));
    engine.scales = none;
    return job_to_build(file, engine);
  }
}

std::vector<std::string> architectures_for(const Options& options, std::optional<int> device) {
  std::vector<std::string> architectures = options.architectures;
  if (options.hardware_compatibility != "ampere+") return architectures;
  if (architectures.empty() && device) architectures.push_back(native_arch(device_info(*device)));
  architectures.emplace_back("compute_80");
  return architectures;
}

}  // namespace

BuildJob job_from_flags(const ModelFile& file, const Options& options, EngineOptions& engine, const Log& log) {
  require_trust(file, {.trust_plugins = options.has("trustPlugins")});
  engine.trust_plugins = true;
  // The other flags are read against the model, so its plugins come first.
  SourceModel source = with_plugins(file, {.plugin_files = options.plugins}).source();
  GivenBuildOptions& build = engine.build;
  const ImportOptions import = {.shapes = build_shapes(source, options, log), .max_sizes = options.max_sizes};
  const Precision precision = float_precision(options, log);
  build.give(&ImportOptions::shapes) = import.shapes;
  build.give(&ImportOptions::max_sizes) = import.max_sizes;
  build.give(&BuildOptions::precision) = precision;
  set_check(engine, !options.has("noCheck"));
  engine.environment.architectures = architectures_for(options, device_named(engine.device));
  if (options.has("inputIOFormats") || options.has("outputIOFormats") || !options.layer_precisions.empty()) {
    const Graph graph = import_model(source, import).graph;
    build.give(&BuildOptions::layer_precisions) = layer_precisions(graph, options, log);
    build.give(&BuildOptions::input_types) =
        port_types("inputIOFormats", options.input_formats, signature_of(graph).inputs, log);
    build.give(&BuildOptions::output_types) =
        port_types("outputIOFormats", options.output_formats, signature_of(graph).outputs, log);
  }
  if (options.sparsity == "force") {
    log.warning(
        "--sparsity=force zeroes two of every four weights, which changes the results. `tenon prune` also refits them");
    source = edit::to_source(
        prune_model(source, std::nullopt, {.import = import}, request_for(file, engine).environment).model);
  }

  const bool wants_int8 = (options.has("int8") || options.has("best")) && !options.has("stronglyTyped");
  const bool has_scales = (wants_int8 || options.has("fp8")) && is_quantized(source);
  if (options.has("calib") && (!wants_int8 || has_scales))
    log.warning(has_scales ? "--calib has no effect: the model has Q/DQ nodes"
                           : "--calib has no effect without --int8");
  if (options.has("fp8") && !has_scales)
    log.warning("--fp8 has no effect on a model without Q/DQ nodes; `tenon quantize --precision fp8` adds them");
  if (options.has("noTF32") && precision == Precision::kFp32 && (wants_int8 || has_scales)) {
    fail(ErrorCode::kUnsupported,
         "--noTF32 makes every layer exact float32, so none would run in 8 bits. Leave it out, or add --fp16");
  }
  source.name = options.onnx;
  const ModelFile changed = {.model = std::move(source)};
  return wants_int8 && !has_scales ? job_with_int8_scales(changed, options, engine, log)
                                   : job_to_build(changed, engine);
}

}  // namespace tenon::trtexec
