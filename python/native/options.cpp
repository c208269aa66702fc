// Python's spelling of EngineOptions. tenon._options first brings each value to one plain form.
#include "api/options.h"

#include <nanobind/stl/function.h>
#include <nanobind/stl/pair.h>

#include "binding.h"

namespace tenon::python {
namespace {

using TextByName = std::map<std::string, std::string>;
using Setter = void (*)(EngineOptions& options, nb::handle value);

template <class T>
T value_as(nb::handle value) {
  T result{};
  if (!nb::try_cast(value, result)) throw nb::type_error("");
  return result;
}

std::string text_of(nb::handle value) { return value_as<std::string>(value); }
std::string path_of(nb::handle value) { return value_as<Path>(value).text; }

void set_shapes(EngineOptions& options, nb::handle shapes) {
  for (const auto& [name, shape] : nb::borrow<nb::dict>(shapes)) {
    std::vector<DimRange>& ranges = options.build.give(&ImportOptions::shapes)[text_of(name)];
    if (nb::isinstance<nb::str>(shape))
      ranges = parse_shape_range(text_of(shape));
    else
      std::ranges::transform(value_as<std::vector<std::vector<int64_t>>>(shape), std::back_inserter(ranges), range_of);
  }
}

void set_max_sizes(EngineOptions& options, nb::handle sizes) {
  for (const auto& [node, size] : value_as<MaxSizes>(sizes))
    options.build.give(&ImportOptions::max_sizes)[node] = checked_max_size(size);
}

void set_layer_precisions(EngineOptions& options, nb::handle pairs) {
  for (const auto& [pattern, precision] : value_as<std::vector<std::pair<std::string, std::string>>>(pairs))
    options.build.give(&BuildOptions::layer_precisions).push_back(layer_precision(pattern, precision));
}

template <PortTypes BuildOptions::* Field>
void set_port_types(EngineOptions& options, nb::handle types) {
  for (const auto& [name, dtype] : value_as<TextByName>(types))
    options.build.give(Field)[name] = checked_port_type(dtype_named(dtype));
}

void set_check_inputs(EngineOptions& options, nb::handle arrays) {
  TensorMap& probe = options.check.probes.emplace_back();
  for (const auto& [name, array] : nb::borrow<nb::dict>(arrays)) probe[text_of(name)] = to_tensor(array);
}

void set_plugins(EngineOptions& options, nb::handle plugins) {
  for (const nb::handle plugin : plugins) {
    if (nb::isinstance<Plugin>(plugin))
      options.plugins.push_back(nb::cast<Plugin>(plugin));
    else
      options.plugin_files.push_back(path_of(plugin));
  }
}

void set_preprocess(EngineOptions& options, nb::handle paths) {
  std::vector<std::string> names;
  for (const nb::handle path : paths) names.push_back(path_of(path));
  options.stages.image.configs = read_image_configs(names);
}

void set_image_settings(EngineOptions& options, nb::handle settings) {
  for (const auto& [key, text] : value_as<TextByName>(settings)) set_image_setting(options.stages, key, text);
}

void set_labels(EngineOptions& options, nb::handle names) {
  if (nb::len(names) > 0) options.stages.image.flags.labels = value_as<std::vector<std::string>>(names);
}

void set_option(EngineOptions& options, std::string_view name, nb::handle value) {
  using O = EngineOptions&;
  using V = nb::handle;
  using Names = std::vector<std::string>;
  static const std::map<std::string_view, Setter> kSetters = {
      {"device", [](O o, V v) { o.device = text_of(v); }},
      {"precision", [](O o, V v) { o.build.give(&BuildOptions::precision) = parse_precision(text_of(v)); }},
      {"layer_precisions", set_layer_precisions},
      {"shapes", set_shapes},
      {"max_sizes", set_max_sizes},
      {"input_types", set_port_types<&BuildOptions::input_types>},
      {"output_types", set_port_types<&BuildOptions::output_types>},
      {"kernels", [](O o, V v) { o.build.give(&BuildOptions::kernels) = parse_kernel_set(text_of(v)); }},
      {"check", [](O o, V v) { set_check(o, value_as<bool>(v)); }},
      {"check_inputs", set_check_inputs},
      {"plugins", set_plugins},
      {"trust_plugins", [](O o, V v) { o.trust_plugins = value_as<bool>(v); }},
      {"calibration", [](O o, V v) { o.scales.calibration = path_of(v); }},
      {"samples", [](O o, V v) { o.scales.samples = value_as<int>(v); }},
      {"calibration_cache", [](O o, V v) { o.scales.calibration_cache = path_of(v); }},
      {"timing_only", [](O o, V v) { o.scales.timing_only = value_as<bool>(v); }},
      {"preprocess", set_preprocess},
      {"image_settings", set_image_settings},
      {"labels", set_labels},
      {"confidence", [](O o, V v) { o.stages.options.confidence = value_as<float>(v); }},
      {"iou", [](O o, V v) { o.stages.options.iou = value_as<float>(v); }},
      {"agnostic", [](O o, V v) { o.stages.options.agnostic = value_as<bool>(v); }},
      {"max_detections", [](O o, V v) { o.stages.options.max_detections = value_as<int>(v); }},
      {"classes", [](O o, V v) { o.stages.classes = value_as<Names>(v); }},
      {"architectures", [](O o, V v) { o.environment.architectures = value_as<Names>(v); }},
      {"strip", [](O o, V v) { o.strip = value_as<bool>(v); }},
      {"allow_cpu", [](O o, V v) { o.allow_cpu = value_as<bool>(v); }},
      {"allow_rebuild", [](O o, V v) { o.allow_rebuild = value_as<bool>(v); }},
      {"sizes_will_change", [](O o, V v) { o.sizes_will_change = value_as<bool>(v); }},
      {"max_scratch_bytes", [](O o, V v) { o.max_scratch_bytes = value_as<size_t>(v); }},
      {"cache_folder", [](O o, V v) { o.environment.cache_folder = path_of(v); }},
      {"read_only_cache", [](O o, V v) { o.environment.read_only_cache = value_as<bool>(v); }},
      {"line_info_folder", [](O o, V v) { o.environment.source_folder = path_of(v); }},
      {"log", [](O o, V v) { o.environment.notice = value_as<decltype(BuildEnvironment::notice)>(v); }}};
  kSetters.at(name)(options, value);
}

nb::dict given_shapes(const EngineOptions& options) {
  nb::dict shapes;
  const BuildOptions build = options.build.over();
  for (const auto& [name, shape] : build.import.shapes) {
    nb::list ranges;
    for (const DimRange& range : shape) ranges.append(nb::make_tuple(range.min, range.typical, range.max));
    shapes[nb::cast(name)] = ranges;
  }
  return shapes;
}

}  // namespace

void bind_options(nb::module_& module) {
  nb::class_<EngineOptions>(module, "Options")
      .def("__init__",
           [](EngineOptions* place) { new (place) EngineOptions{.environment = {.progress = check_signals}}; })
      .def("set", set_option)
      .def_ro("device", &EngineOptions::device)
      .def("shapes", given_shapes)
      .def("log", [](const EngineOptions& options, std::string_view message) { options.environment.notice(message); });
  nb::list saved;
  const BuildOptions any;
  for_each_option([&](const char* name, const auto&) { saved.append(name); }, any);
  module.attr("saved_options") = saved;
}

}  // namespace tenon::python
