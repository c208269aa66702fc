// Everything from a model reaches the page as JSON, which its scripts only ever show as text.
#include "report/page.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/version.h"
#include "io/json.h"
#include "kernels/task/candidate.h"

namespace tenon {

/// The files of report/page, as (name, text).
std::span<const std::pair<std::string_view, std::string_view>> page_files();

namespace report {
namespace {

using nlohmann::ordered_json;

template <class T>
ordered_json value_if(bool known, T value) {
  return known ? ordered_json(value) : ordered_json();
}

ordered_json or_null(std::optional<double> value) { return value_if(value.has_value(), value.value_or(0)); }

template <class Range, class Make>
ordered_json array(const Range& items, Make make) {
  ordered_json list = ordered_json::array();
  for (const auto& item : items) list.push_back(make(item));
  return list;
}

std::string without_folders(std::string_view path) { return std::string(path.substr(path.rfind('/') + 1)); }

/// A plugin's source names its file, and in an engine of release 0.1 its folder too.
std::string without_source_folders(std::string source) {
  for (size_t at = source.find("#line "); at != std::string::npos; at = source.find("#line ", at + 1)) {
    const std::string_view line = std::string_view(source).substr(at, source.find('\n', at) - at);
    if (const size_t opening = line.find('"'), slash = line.rfind('/'); opening < slash && slash != line.npos)
      source.erase(at + opening + 1, slash - opening);
  }
  return source;
}

ordered_json tensor_json(const TensorInfo& tensor) {
  return {{"buffer", tensor.buffer},
          {"type", std::string(name_of(tensor.dtype)) + to_string(tensor.shape)},
          {"writers", tensor.writers}};
}

ordered_json layer_json(const Survey& survey, const Step& step) {
  const auto index = static_cast<int>(&step - survey.network().steps.data());
  const StepInfo& info = step.info;
  const Kernel& kernel = survey.plan.kernels[step.kernel];
  return {{"name", info.name},
          {"variant", info.variant},
          {"method", info.method},
          {"precision", info.precision},
          {"nodes", info.origins},
          {"remarks", info.remarks},
          {"flops", info.flops},
          {"bytes", info.bytes},
          {"us", survey.run_us ? ordered_json(survey.step_us[index]) : nullptr},
          {"lostUs", survey.run_us ? ordered_json(survey.lost_us(index)) : nullptr},
          {"rooflineUs", roofline_us(info, survey.peaks)},
          {"tunedUs", value_if(info.tuned_us > 0, info.tuned_us)},
          {"kernel", step.kernel},
          {"grid", array(step.grid, [](const Dim& blocks) { return blocks.typical(); })},
          {"persistent", step.persistent},
          {"threads", step.threads},
          {"cluster", step.cluster},
          {"sharedBytes", int64_t{step.shared_bytes} + kernel.static_shared_bytes},
          {"registers", value_if(kernel.registers > 0, kernel.registers)},
          {"spillBytes", value_if(kernel.registers > 0, kernel.spill_bytes)},
          {"occupancy", or_null(occupancy_of(step, kernel, survey.peaks.capability))},
          {"tensors", array(info.tensors, tensor_json)}};
}

ordered_json buffer_json(const BufferInfo& buffer) {
  const Address::Space space = buffer.start.space;
  return {{"space", space == Address::Space::kInput    ? "input"
                    : space == Address::Space::kOutput ? "output"
                                                       : "arena"},
          {"port", buffer.start.port},
          {"offset", buffer.start.offset_bytes.typical()},
          {"bytes", buffer.bytes}};
}

ordered_json engine_json(const Survey& survey) {
  const Program& network = survey.network();
  const auto port = [](const Port& one) { return ordered_json{{"name", one.name}, {"type", describe(one)}}; };
  const auto kernel = [](const Kernel& one) {
    return ordered_json{{"entry", one.entry}, {"source", without_source_folders(std::string(one.source.text()))}};
  };
  ordered_json peaks = ordered_json::object();
  for (const auto& [precision, flops] : survey.peaks.flops_per_us) peaks[std::string(precision)] = flops;
  return {{"name", without_folders(survey.name)},
          {"arch", survey.plan.arch},
          {"builtBy", survey.built_by},
          {"tunedOn", survey.plan.tuned_on},
          {"gpu", survey.peaks.gpu},
          {"bytesPerUs", survey.peaks.bytes_per_us},
          {"flopsPerUs", peaks},
          {"runUs", or_null(survey.run_us)},
          {"weightBytes", survey.weight_bytes},
          {"arenaBytes", network.arena_bytes},
          {"inputs", array(network.signature.inputs, port)},
          {"outputs", array(network.signature.outputs, port)},
          {"buffers", array(network.buffers, buffer_json)},
          {"kernels", array(survey.plan.kernels, kernel)},
          {"layers", array(network.steps, [&](const Step& step) { return layer_json(survey, step); })}};
}

ordered_json comparison_json(const Comparison& comparison) {
  const auto layer = [](const ComparedLayer& one) { return ordered_json{{"name", one.name}, {"us", or_null(one.us)}}; };
  const auto group = [](const LayerGroup& one) { return ordered_json{{"first", one.first}, {"second", one.second}}; };
  return {{"name", without_folders(comparison.name)},
          {"layers", array(comparison.layers, layer)},
          {"groups", array(comparison.groups, group)}};
}

/// The templates that kernels' sources include, as this release has them.
ordered_json headers_json(std::span<const Survey> engines) {
  const auto is_included = [&](std::string_view name) {
    return std::ranges::any_of(engines, [&](const Survey& survey) {
      return std::ranges::any_of(survey.plan.kernels, [&](const Kernel& kernel) {
        return kernel.source.text().starts_with(format("#include \"{}\"", name));
      });
    });
  };
  ordered_json headers = ordered_json::object();
  for (const auto& [name, text] : device_files())
    if (is_included(name)) headers[std::string(name)] = text;
  return headers;
}

std::string files_ending(std::string_view ending) {
  std::string all;
  for (const auto& [name, text] : page_files())
    if (name.ends_with(ending)) all += text;
  return all;
}

}  // namespace

std::string explorer_page(std::span<const Survey> engines, const std::optional<Comparison>& comparison) {
  std::string data;
  // Without a '<', nothing in it can end its element.
  for (const char c : printed_json({{"release", version()},
                                    {"engines", array(engines, engine_json)},
                                    {"comparison", comparison ? comparison_json(*comparison) : nullptr},
                                    {"headers", headers_json(engines)}})) {
    c == '<' ? data += "\\u003c" : data += c;
  }
  return format(
      "{}<style>\n{}</style>\n<script id=\"data\" type=\"application/json\">{}</script>\n"
      "<script>\n\"use strict\";\n{}start();\n</script>\n",
      files_ending(".html"), files_ending(".css"), data, files_ending(".js"));
}

}  // namespace report
}  // namespace tenon
