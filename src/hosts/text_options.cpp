#include "hosts/text_options.h"

#include <algorithm>

#include "compiler/port_types.h"
#include "io/text.h"

namespace tenon {
namespace {

struct TextOption {
  std::string_view name;
  void (*read)(EngineOptions& options, std::string_view text);
  bool is_list = false;  ///< `read` then gets each item.
};

bool switch_named(std::string_view text) {
  constexpr std::array<std::string_view, 6> kNames = {"false", "true", "off", "on", "0", "1"};
  return place_of_choice("the value", lower_case(text), kNames) % 2 == 1;
}

int64_t count_named(std::string_view text, int64_t most) {
  const std::optional<int64_t> count = parse_integer(text);
  if (!count || *count < 0 || *count > most)
    fail(ErrorCode::kInvalidArgument, "expected a whole number from 0 to {}, not {}", most, quote(text));
  return *count;
}

void add_shape(EngineOptions& options, std::string_view text) {
  const size_t sign = text.rfind('=');
  if (sign == std::string_view::npos || sign == 0)
    fail(ErrorCode::kInvalidArgument, "expected NAME=SHAPE, such as x=1..8..64x3x224x224, not {}", quote(text));
  options.build.give(&ImportOptions::shapes)[std::string(text.substr(0, sign))] =
      parse_shape_range(text.substr(sign + 1));
}

std::span<const TextOption> text_option_table() {
  using O = EngineOptions&;
  using T = std::string_view;
  static const TextOption kTable[] = {
      {"device", [](O o, T t) { o.device = t; }},
      {"precision", [](O o, T t) { o.build.give(&BuildOptions::precision) = parse_precision(t); }},
      {"layer_precisions",
       [](O o, T t) { o.build.give(&BuildOptions::layer_precisions).push_back(parse_layer_precision(t)); }, true},
      {"shapes", add_shape, true},
      {"max_sizes", [](O o, T t) { add_max_size(o.build.give(&ImportOptions::max_sizes), t); }, true},
      {"input_types", [](O o, T t) { add_port_type(o.build.give(&BuildOptions::input_types), t); }, true},
      {"output_types", [](O o, T t) { add_port_type(o.build.give(&BuildOptions::output_types), t); }, true},
      {"kernels", [](O o, T t) { o.build.give(&BuildOptions::kernels) = parse_kernel_set(t); }},
      {"check", [](O o, T t) { set_check(o, switch_named(t)); }},
      {"plugins", [](O o, T t) { o.plugin_files.emplace_back(t); }, true},
      {"calibration", [](O o, T t) { o.scales.calibration = t; }},
      {"samples", [](O o, T t) { o.scales.samples = static_cast<int>(count_named(t, kMostSamples)); }},
      {"calibration_cache", [](O o, T t) { o.scales.calibration_cache = t; }},
      {"timing_only", [](O o, T t) { o.scales.timing_only = switch_named(t); }},
      {"architectures", [](O o, T t) { o.environment.architectures.emplace_back(t); }, true},
      {"strip", [](O o, T t) { o.strip = switch_named(t); }},
      {"allow_cpu", [](O o, T t) { o.allow_cpu = switch_named(t); }},
      {"allow_rebuild", [](O o, T t) { o.allow_rebuild = switch_named(t); }},
      {"max_scratch_bytes", [](O o, T t) { o.max_scratch_bytes = count_named(t, INT64_MAX); }},
      {"cache_folder", [](O o, T t) { o.environment.cache_folder = t; }},
      {"read_only_cache", [](O o, T t) { o.environment.read_only_cache = switch_named(t); }},
      {"line_info_folder", [](O o, T t) { o.environment.source_folder = t; }}};
  return kTable;
}

std::string list_item(const std::string& name, std::string_view value) {
  if (name.find(',') != std::string::npos || trim(name) != name)
    fail(ErrorCode::kInvalidArgument, "the name {} cannot stand in a list. Build an engine, and use that", quote(name));
  return name.empty() ? std::string(value) : format("{}={}", name, value);
}

}  // namespace

EngineOptions read_text_options(const TextOptions& texts) {
  const std::span<const TextOption> table = text_option_table();
  EngineOptions options;
  for (const auto& [name, text] : texts) {
    const auto option = std::ranges::find(table, name, &TextOption::name);
    if (option == table.end()) {
      fail(ErrorCode::kInvalidArgument, "Tenon has no option {}. Its options are {}", quote(name),
           join(table, ", ", [](const TextOption& each) { return std::string(each.name); }));
    }
    try {
      for (const std::string_view item : option->is_list ? split(text, ",") : std::vector{std::string_view(text)})
        option->read(options, item);
    } catch (const Error& error) {
      fail(error.code(), "the option {}: {}", name, error.what());
    }
  }
  check_options(options);
  return options;
}

TextOptions write_text_options(const BuildOptions& options) {
  const auto list = [](const auto& entries, auto show) {
    return join(entries, ",", [&](const auto& entry) { return list_item(entry.first, show(entry.second)); });
  };
  const auto type_name = [](DType dtype) { return name_of(dtype); };
  const auto layer_item = [](const LayerPrecision& layer) {
    return list_item(layer.pattern, name_of(layer.precision));
  };
  const BuildOptions usual;
  TextOptions texts = {{"shapes", list(options.import.shapes, format_shape_range)},
                       {"max_sizes", list(options.import.max_sizes, [](int64_t size) { return std::to_string(size); })},
                       {"layer_precisions", join(options.layer_precisions, ",", layer_item)},
                       {"input_types", list(options.input_types, type_name)},
                       {"output_types", list(options.output_types, type_name)}};
  if (options.precision != usual.precision) texts["precision"] = name_of(options.precision);
  if (options.kernels != usual.kernels) texts["kernels"] = kKernelSetNames.at(static_cast<size_t>(options.kernels));
  std::erase_if(texts, [](const auto& entry) { return entry.second.empty(); });
  return texts;
}

}  // namespace tenon
