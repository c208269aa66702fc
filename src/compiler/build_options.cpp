#include "compiler/build_options.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "compiler/port_types.h"
#include "io/json.h"
#include "io/text.h"

namespace tenon {
namespace {

std::optional<DimRange> parse_range(std::string_view text) {
  std::vector<int64_t> sizes;
  while (true) {
    const size_t dots = text.find("..");
    const std::optional<int64_t> size = parse_integer(text.substr(0, dots));
    if (!size || *size < 0 || sizes.size() == 3) return std::nullopt;
    sizes.push_back(*size);
    if (dots == std::string_view::npos) break;
    text.remove_prefix(dots + 2);
  }
  if (!std::ranges::is_sorted(sizes)) return std::nullopt;
  return DimRange{sizes.front(), sizes[sizes.size() / 2], sizes.back()};
}

PortTypes saved_port_types(const nlohmann::json& saved, const char* key) {
  PortTypes types;
  for (const auto& [name, text] : saved.value(key, std::map<std::string, std::string>()))
    types[name] = parse_port_type(text);
  return types;
}

}  // namespace

std::vector<DimRange> parse_shape_range(std::string_view text) {
  std::vector<DimRange> shape;
  if (trim(text).empty()) return shape;
  for (const std::string_view part : split(text, "xX")) {
    const std::optional<DimRange> range = parse_range(part);
    if (!range) {
      fail(ErrorCode::kInvalidArgument,
           "{} in the shape {} is neither a size nor a rising range. Write 8x3x224x224, or 1..8..64x3x224x224 for "
           "min..typical..max.",
           quote(part), quote(text));
    }
    shape.push_back(*range);
  }
  return shape;
}

std::string format_shape_range(const std::vector<DimRange>& shape) {
  return join(shape, "x", [](const DimRange& range) {
    return range.min == range.max ? format("{}", range.min) : format("{}..{}..{}", range.min, range.typical, range.max);
  });
}

Precision parse_precision(std::string_view name) {
  const std::optional<Precision> precision = precision_from_name(name);
  if (!precision)
    fail(ErrorCode::kInvalidArgument, "the precision is one of fp32, tf32, fp16, bf16, int8 and fp8, not {}",
         quote(name));
  return *precision;
}

LayerPrecision parse_layer_precision(std::string_view text) {
  const size_t equals = text.rfind('=');
  const bool has_pattern = equals != std::string_view::npos && equals > 0;
  const std::optional<Precision> precision =
      has_pattern ? precision_from_name(trim(text.substr(equals + 1))) : std::nullopt;
  if (!precision || is_8_bit(*precision)) {
    fail(ErrorCode::kInvalidArgument,
         "a layer's precision is PATTERN=TYPE, where TYPE is one of fp32, tf32, fp16 and bf16, not {}", quote(text));
  }
  return {std::string(trim(text.substr(0, equals))), *precision};
}

std::string save_build_options(const BuildOptions& options) {
  nlohmann::json saved;
  saved["precision"] = name_of(options.precision);
  saved["kernels"] = kKernelSetNames.at(static_cast<size_t>(options.kernels));
  saved["shapes"] = nlohmann::json::object();
  for (const auto& [name, shape] : options.import.shapes) saved["shapes"][name] = format_shape_range(shape);
  for (const auto& [pattern, precision] : options.layer_precisions) {
    saved["layer_precisions"].push_back(format("{}={}", pattern, name_of(precision)));
  }
  for (const auto& [name, dtype] : options.input_types) saved["input_types"][name] = name_of(dtype);
  for (const auto& [name, dtype] : options.output_types) saved["output_types"][name] = name_of(dtype);
  return dump_json(saved);
}

BuildOptions saved_build_options(const EngineFile& engine) {
  std::string cause = "a value is not known to this release";
  try {
    const nlohmann::json saved = parse_json(engine.settings()[std::string(kBuildTopic)], "it");
    const std::optional<Precision> precision = precision_from_name(saved.at("precision").get<std::string>());
    const auto* kernels = std::ranges::find(kKernelSetNames, saved.at("kernels").get<std::string>());
    if (precision && kernels != kKernelSetNames.end()) {
      BuildOptions options{.precision = *precision,
                           .kernels = static_cast<KernelSet>(kernels - kKernelSetNames.begin())};
      for (const auto& entry : saved.at("shapes").items()) {
        options.import.shapes[entry.key()] = parse_shape_range(entry.value().get<std::string>());
      }
      for (const std::string& text : saved.value("layer_precisions", std::vector<std::string>())) {
        options.layer_precisions.push_back(parse_layer_precision(text));
      }
      options.input_types = saved_port_types(saved, "input_types");
      options.output_types = saved_port_types(saved, "output_types");
      return options;
    }
  } catch (const std::exception& error) {
    cause = printable(error.what());
  }
  fail(ErrorCode::kInvalidFile, "cannot read the build options of {} ({}). Build it again from its model.",
       quote(engine.name()), cause);
}

}  // namespace tenon
