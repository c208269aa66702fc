#include <algorithm>
#include <array>
#include <cmath>

#include "api/scales.h"
#include "compiler/check/record.h"
#include "console.h"
#include "driver/device.h"
#include "io/text.h"
#include "json.h"
#include "measure/verification.h"
#include "output_files.h"

namespace tenon::cli {
namespace {

/// In the order of Fault.
constexpr std::array<std::string_view, 5> kFaultNames = {"", "overflow", "not_finite", "inaccurate", "amplifies"};

std::string_view fault_name(const LayerCheck& layer) { return kFaultNames.at(static_cast<size_t>(layer.fault)); }

std::string flag_value(const LayerPrecision& layer) { return format("{}={}", layer.pattern, name_of(layer.precision)); }

std::string shell_word(std::string_view text) {
  std::string word = "'";
  for (const char c : printable(text)) word += c == '\'' ? std::string("'\\''") : std::string(1, c);
  return word + "'";
}

Json checked_layer_json(const LayerCheck& layer) {
  return Json::object({{"name", layer.name},
                       {"nodes", Json::array(layer.origins)},
                       {"dtype", name_of(layer.dtype)},
                       {"error", layer.error},
                       {"own_error", layer.own_error},
                       {"fault", Json::or_null(fault_name(layer))}});
}

Json to_json(const Verification& result, bool with_layers) {
  const auto output_json = [](const OutputCheck& output) {
    return Json::object({{"name", output.name}, {"error", output.error}, {"matches", output.matches}});
  };
  Json::Members members = {
      {"matches", result.matches},
      {"tolerance", result.tolerance},
      {"widened", Json::array(result.widened)},
      {"outputs", Json::array(result.outputs, output_json)},
      {"first_wrong", result.culprit ? checked_layer_json(result.layers[*result.culprit]) : Json()},
      {"cure", result.cure ? Json::object({{"layer_precisions", Json::array(result.cure->layer_precisions, flag_value)},
                                           {"error", result.cure->error}})
                           : Json()}};
  if (with_layers) members.emplace_back("layers", Json::array(result.layers, checked_layer_json));
  return Json::object(members);
}

std::string explain(const LayerCheck& layer) {
  const std::string subject = format("{} ({})", join(layer.origins, ", ", quote), layer.name);
  switch (layer.fault) {
    case Fault::kOverflow:
      return format("{} overflows: its values reach {:.3g}, and fp16 ends at 65,504.", subject, layer.largest);
    case Fault::kNotFinite: return format("{} gives NaN or infinities where fp32 does not.", subject);
    case Fault::kInaccurate:
      if (layer.largest == 0) return format("{} adds an error of its own ({}).", subject, error_text(layer.own_error));
      return format("{} adds an error of its own ({}), on values up to {:.3g}.", subject, error_text(layer.own_error),
                    layer.largest);
    default: return format("{} magnifies the rounding of its inputs (error {}).", subject, error_text(layer.error));
  }
}

void print_layers(const std::vector<LayerCheck>& layers) {
  std::vector<std::vector<std::string>> rows = {{"Layer", "Type", "Error", "Own error", "Fault", "Nodes"}};
  for (const LayerCheck& layer : layers) {
    rows.push_back({layer.name, std::string(name_of(layer.dtype)), error_text(layer.error), error_text(layer.own_error),
                    std::string(fault_name(layer)), join(layer.origins, ", ")});
  }
  print_table(rows);
  print_line("");
}

void print_verdict(const Verification& result) {
  std::vector<std::vector<std::string>> rows = {{"Output", "Error", format("Within {:g}", result.tolerance)}};
  for (const OutputCheck& output : result.outputs)
    rows.push_back({output.name, error_text(output.error), output.matches ? "yes" : "no"});
  print_table(rows);
  if (result.matches) {
    print_line(format("The outputs match the fp32 reference. Layers checked: {}.", result.layers.size()));
    const auto faulty =
        std::ranges::find_if(result.layers, [](const LayerCheck& layer) { return layer.fault != Fault::kNone; });
    if (faulty != result.layers.end()) print_line("With these inputs it does no harm that " + explain(*faulty));
    return;
  }
  print_line("The outputs do not match the fp32 reference.");
  if (result.error_around_decisions.value_or(INFINITY) <= result.tolerance) {
    print_line(
        format("They differ only by close calls in a top-k, an argmax, NMS or a threshold: all else matches "
               "(error {}).",
               error_text(*result.error_around_decisions)));
  }
  if (result.culprit) print_line("First wrong layer: " + explain(result.layers[*result.culprit]));
  if (!result.cure) {
    print_line("No --layer-precision that was tried cures it. Try --precision fp32, then --kernels generic.");
    return;
  }
  const auto flag = [](const LayerPrecision& layer) { return "--layer-precision " + shell_word(flag_value(layer)); };
  const std::string error = error_text(result.cure->error);
  if (result.cure->layer_precisions.empty()) {
    print_line(format("A new build with the same options matches (error {}). Build the engine again.", error));
  } else {
    print_line(format("A build with these flags matches (error {}):", error));
    print_line("  " + join(result.cure->layer_precisions, " ", flag));
  }
}

std::optional<double> tolerance_from(const Arguments& arguments) {
  const std::optional<std::string> text = arguments.get("--tolerance");
  if (!text) return std::nullopt;
  const std::optional<double> tolerance = parse_number(*text);
  if (!tolerance || *tolerance < 0) wrong_usage("--tolerance is a number such as 0.01, not {}", quote(*text));
  return tolerance;
}

void save_outputs(const Verification& result, OutputFiles& files) {
  std::vector<Port> ports;
  TensorMap outputs;
  for (const OutputCheck& output : result.outputs) {
    ports.push_back({.name = output.name});
    outputs[output.name] = output.value;
  }
  files.check_names(ports);
  files.write(outputs);
}

int run_verify(const Arguments& arguments) {
  check_values(arguments);
  const std::optional<double> tolerance = tolerance_from(arguments);
  OutputFiles files(arguments);
  const ModelFile given = ModelFile::open(*arguments.get("FILE"));
  files.open(arguments, given);
  if (given.engine && !given.engine->has_source()) {
    fail(
        ErrorCode::kUnsupported,
        "{} was built with --strip, so it holds no model to compare with. Verify the ONNX model with the same options.",
        quote(given.name()));
  }
  const EngineOptions options = options_from(arguments);
  refuse_settled_options(given, options);
  check_scales_are_real(given, options);
  auto [file, request, files_read] = job_to_build(given, options);
  request.add_stages = nullptr;
  if (!request.environment.device) {
    notice(format("the CPU stands in for the engine: it checks the precision, but not the kernels{}",
                  arguments.has("--device") ? "" : ": " + why_no_gpu()));
  }
  const Verification result = verify_engine(file, request, {read_inputs(arguments), tolerance});
  save_outputs(result, files);
  if (arguments.has("--json")) {
    print_line(to_json(result, arguments.has("--layers")).text());
  } else {
    if (arguments.has("--layers")) print_layers(result.layers);
    print_verdict(result);
  }
  return result.matches ? kDone : kFailed;
}

}  // namespace

Command verify_command() {
  return {"verify",
          "Compare an engine with the fp32 reference, layer by layer",
          {{file_option()},
           input_options(),
           output_options(),
           {{"--tolerance", "NUMBER", "The relative error allowed in an output (default: by the precision)"},
            {"--layers", "", "List every layer's error"},
            json_option()},
           build_options()},
          run_verify};
}

}  // namespace tenon::cli
