#include "compiler/build_options.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "compiler/port_types.h"
#include "io/json.h"
#include "io/text.h"

namespace tenon {
namespace {

/// Every engine has these. Any other is saved only if it is not the default.
constexpr std::array<std::string_view, 3> kAlwaysSaved = {"precision", "kernels", "shapes"};

bool is_always_saved(std::string_view name) { return std::ranges::count(kAlwaysSaved, name) > 0; }

bool is_rising_range(std::span<const int64_t> sizes) {
  return !sizes.empty() && sizes.size() <= 3 && sizes.front() >= 0 && std::ranges::is_sorted(sizes);
}

// How a value of each type is saved. Those that JSON has, such as bool, need nothing here.

template <class T>
nlohmann::json saved_form(const T& value) {
  return value;
}
nlohmann::json saved_form(Precision precision) { return name_of(precision); }
nlohmann::json saved_form(KernelSet kernels) { return kKernelSetNames.at(static_cast<size_t>(kernels)); }
nlohmann::json saved_form(DType dtype) { return name_of(dtype); }
nlohmann::json saved_form(const std::vector<DimRange>& shape) { return format_shape_range(shape); }
nlohmann::json saved_form(const LayerPrecision& layer) {
  return format("{}={}", layer.pattern, name_of(layer.precision));
}
template <class T>
nlohmann::json saved_form(const std::vector<T>& values) {
  nlohmann::json saved = nlohmann::json::array();
  for (const T& value : values) saved.push_back(saved_form(value));
  return saved;
}
template <class T>
nlohmann::json saved_form(const std::map<std::string, T>& values) {
  nlohmann::json saved = nlohmann::json::object();
  for (const auto& [name, value] : values) saved[name] = saved_form(value);
  return saved;
}

template <class T>
void read_saved(const nlohmann::json& saved, T& value) {
  saved.get_to(value);
}
void read_saved(const nlohmann::json& saved, Precision& value) { value = parse_precision(saved.get<std::string>()); }
void read_saved(const nlohmann::json& saved, KernelSet& value) { value = parse_kernel_set(saved.get<std::string>()); }
void read_saved(const nlohmann::json& saved, DType& value) { value = parse_port_type(saved.get<std::string>()); }
void read_saved(const nlohmann::json& saved, std::vector<DimRange>& value) {
  value = parse_shape_range(saved.get<std::string>());
}
void read_saved(const nlohmann::json& saved, LayerPrecision& value) {
  value = parse_layer_precision(saved.get<std::string>());
}
template <class T>
void read_saved(const nlohmann::json& saved, std::vector<T>& values) {
  for (const nlohmann::json& entry : saved) read_saved(entry, values.emplace_back());
}
template <class T>
void read_saved(const nlohmann::json& saved, std::map<std::string, T>& values) {
  for (const auto& entry : saved.items()) read_saved(entry.value(), values[entry.key()]);
}

/// Calls `take(name, value)` for each option that an engine saves.
template <class Take>
void for_each_saved(const BuildOptions& options, Take take) {
  const BuildOptions defaults;
  const auto visit = [&](const char* name, const auto& value, const auto& usual) {
    if (is_always_saved(name) || saved_form(value) != saved_form(usual)) take(name, value);
  };
  for_each_option(visit, options, defaults);
}

std::string as_plain_text(const nlohmann::json& saved) {
  if (!saved.is_structured()) return saved.is_string() ? saved.get<std::string>() : dump_json(saved);
  std::vector<std::string> parts;
  for (const auto& entry : saved.items())
    parts.push_back((saved.is_object() && !entry.key().empty() ? entry.key() + "=" : "") +
                    as_plain_text(entry.value()));
  return join(parts, " ");
}

template <class T>
std::string shown_form(const T& value) {
  return as_plain_text(saved_form(value));
}
std::string shown_form(const std::vector<LayerPrecision>& layers) {
  return join(layers, ", ", [](const LayerPrecision& layer) {
    return format("{} in {}", quote(layer.pattern), name_of(layer.precision));
  });
}

}  // namespace

BuildOptions GivenBuildOptions::over(BuildOptions base) const {
  const auto visit = [&](const char* name, auto& value, const auto& given) {
    if (names_.contains(name)) value = given;
  };
  for_each_option(visit, base, values_);
  return base;
}

DimRange range_of(std::span<const int64_t> sizes) {
  if (!is_rising_range(sizes))
    fail(ErrorCode::kInvalidArgument, "({}) is neither a size nor a rising range of two or three", join(sizes, ", "));
  return {sizes.front(), sizes[sizes.size() / 2], sizes.back()};
}

std::vector<DimRange> parse_shape_range(std::string_view text) {
  std::vector<DimRange> shape;
  if (trim(text).empty()) return shape;
  for (const std::string_view part : split(text, "xX")) {
    std::vector<int64_t> sizes;
    for (size_t start = 0; start <= part.size();) {
      const std::string_view size = part.substr(start, part.find("..", start) - start);
      sizes.push_back(parse_integer(size).value_or(-1));
      start += size.size() + 2;
    }
    if (!is_rising_range(sizes)) {
      fail(ErrorCode::kInvalidArgument,
           "{} in the shape {} is neither a size nor a rising range. Write 8x3x224x224, or 1..8..64x3x224x224 for "
           "min..typical..max.",
           quote(part), quote(text));
    }
    shape.push_back(range_of(sizes));
  }
  return shape;
}

int64_t checked_max_size(int64_t size) {
  if (size < 1 || size > kLargestMaxSize)
    fail(ErrorCode::kInvalidArgument, "the bound of a size is from 1 to {}, not {}", kLargestMaxSize, size);
  return size;
}

void add_max_size(MaxSizes& sizes, std::string_view text) {
  const size_t equals = text.rfind('=');
  const bool has_node = equals != std::string_view::npos;
  const std::optional<int64_t> size = parse_integer(has_node ? text.substr(equals + 1) : text);
  if (!size) fail(ErrorCode::kInvalidArgument, "the bound of a size is N or NODE=N, not {}", quote(text));
  sizes[std::string(has_node ? text.substr(0, equals) : "")] = checked_max_size(*size);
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

KernelSet parse_kernel_set(std::string_view name) { return choice_named<KernelSet>("kernels", name, kKernelSetNames); }

LayerPrecision layer_precision(std::string_view pattern, std::string_view precision) {
  const std::optional<Precision> named = precision_from_name(trim(precision));
  if (trim(pattern).empty() || !named || is_8_bit(*named)) {
    fail(ErrorCode::kInvalidArgument,
         "a layer's precision is PATTERN=TYPE, where TYPE is one of fp32, tf32, fp16 and bf16, not {}",
         quote(precision.empty() ? std::string(pattern) : format("{}={}", pattern, precision)));
  }
  return {std::string(trim(pattern)), *named};
}

LayerPrecision parse_layer_precision(std::string_view text) {
  const size_t equals = text.rfind('=');
  return layer_precision(text.substr(0, equals), equals == std::string_view::npos ? "" : text.substr(equals + 1));
}

std::string save_build_options(const BuildOptions& options) {
  nlohmann::json saved;
  for_each_saved(options, [&](const char* name, const auto& value) { saved[name] = saved_form(value); });
  return dump_json(saved);
}

BuildOptions saved_build_options(const EngineFile& engine) {
  return saved_build_options(engine.settings(), engine.name());
}

BuildOptions saved_build_options(std::map<std::string, std::string> settings, const std::string& engine_name) {
  try {
    const nlohmann::json saved = parse_json(settings[std::string(kBuildTopic)], "it");
    BuildOptions options;
    const auto visit = [&](const char* name, auto& value) {
      if (is_always_saved(name) || saved.contains(name)) read_saved(saved.at(name), value);
    };
    for_each_option(visit, options);
    return options;
  } catch (const std::exception& error) {
    fail(ErrorCode::kInvalidFile, "cannot read the build options of {} ({}). Build it again from its model.",
         quote(engine_name), printable(error.what()));
  }
}

std::vector<OptionText> describe_build_options(const BuildOptions& options) {
  std::vector<OptionText> texts;
  for_each_saved(options, [&](const char* name, const auto& value) {
    if (std::string text = shown_form(value); !text.empty()) texts.push_back({name, std::move(text)});
  });
  return texts;
}

}  // namespace tenon
