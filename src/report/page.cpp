// Everything from a model reaches the page as JSON, which its scripts only ever show as text.
#include "report/page.h"

#include <algorithm>
#include <cmath>

#include "base/version.h"
#include "io/json.h"
#include "kernels/task/candidate.h"

namespace tenon {

/// The files of report/page, as (name, text).
std::span<const std::pair<std::string_view, std::string_view>> page_files();

namespace report {
namespace {

std::string number(std::optional<double> value) {
  return value && std::isfinite(*value) ? format("{:.12g}", *value) : "null";
}

template <class Range, class Show>
std::string array(const Range& items, Show show) {
  return "[" + join(items, ",", show) + "]";
}
std::string strings(const std::vector<std::string>& texts) { return array(texts, json_string); }
std::string indices(const std::vector<int>& numbers) { return "[" + join(numbers, ",") + "]"; }

std::string object(std::initializer_list<std::pair<std::string_view, std::string>> members) {
  return "{" + join(members, ",", [](const auto& member) { return format("\"{}\":{}", member.first, member.second); }) +
         "}";
}

std::string tensor_json(const TensorInfo& tensor) {
  return object({{"buffer", number(tensor.buffer)},
                 {"type", json_string(std::string(name_of(tensor.dtype)) + to_string(tensor.shape))},
                 {"writers", indices(tensor.writers)}});
}

std::string layer_json(const Survey& survey, const Step& step) {
  const auto index = static_cast<int>(&step - survey.network().steps.data());
  const StepInfo& info = step.info;
  const Kernel& kernel = survey.plan.kernels[step.kernel];
  const auto if_compiled = [&](int value) { return kernel.registers > 0 ? number(value) : "null"; };
  return object({{"name", json_string(info.name)},
                 {"variant", json_string(info.variant)},
                 {"precision", json_string(info.precision)},
                 {"nodes", strings(info.origins)},
                 {"remarks", strings(info.remarks)},
                 {"flops", number(info.flops)},
                 {"bytes", number(info.bytes)},
                 {"us", survey.run_us ? number(survey.step_us[index]) : "null"},
                 {"lostUs", survey.run_us ? number(survey.lost_us(index)) : "null"},
                 {"rooflineUs", number(roofline_us(info, survey.peaks))},
                 {"tunedUs", info.tuned_us > 0 ? number(info.tuned_us) : "null"},
                 {"kernel", number(step.kernel)},
                 {"grid", array(step.grid, [](const Dim& blocks) { return std::to_string(blocks.typical()); })},
                 {"persistent", step.persistent ? "true" : "false"},
                 {"threads", number(step.threads)},
                 {"cluster", number(step.cluster)},
                 {"sharedBytes", number(static_cast<double>(step.shared_bytes) + kernel.static_shared_bytes)},
                 {"registers", if_compiled(kernel.registers)},
                 {"spillBytes", if_compiled(kernel.spill_bytes)},
                 {"occupancy", number(occupancy_of(step, kernel, survey.peaks.capability))},
                 {"tensors", array(info.tensors, tensor_json)}});
}

std::string buffer_json(const BufferInfo& buffer) {
  const Address::Space space = buffer.start.space;
  return object({{"space", space == Address::Space::kInput    ? "\"input\""
                           : space == Address::Space::kOutput ? "\"output\""
                                                              : "\"arena\""},
                 {"port", number(buffer.start.port)},
                 {"offset", std::to_string(buffer.start.offset_bytes.typical())},
                 {"bytes", std::to_string(buffer.bytes)}});
}

std::string engine_json(const Survey& survey) {
  const Program& network = survey.network();
  const auto port = [](const Port& one) {
    return object({{"name", json_string(one.name)}, {"type", json_string(describe(one))}});
  };
  const auto kernel = [](const Kernel& one) {
    return object({{"entry", json_string(one.entry)}, {"source", json_string(one.source.text())}});
  };
  const auto peak = [](const auto& one) { return format("\"{}\":{}", one.first, number(one.second)); };
  return object({{"name", json_string(survey.name.substr(survey.name.rfind('/') + 1))},
                 {"arch", json_string(survey.plan.arch)},
                 {"builtBy", json_string(survey.built_by)},
                 {"tunedOn", json_string(survey.plan.tuned_on)},
                 {"gpu", json_string(survey.peaks.gpu)},
                 {"bytesPerUs", number(survey.peaks.bytes_per_us)},
                 {"flopsPerUs", "{" + join(survey.peaks.flops_per_us, ",", peak) + "}"},
                 {"runUs", number(survey.run_us)},
                 {"weightBytes", std::to_string(survey.weight_bytes)},
                 {"arenaBytes", std::to_string(network.arena_bytes)},
                 {"inputs", array(network.signature.inputs, port)},
                 {"outputs", array(network.signature.outputs, port)},
                 {"buffers", array(network.buffers, buffer_json)},
                 {"kernels", array(survey.plan.kernels, kernel)},
                 {"layers", array(network.steps, [&](const Step& step) { return layer_json(survey, step); })}});
}

std::string comparison_json(const Comparison& comparison) {
  const auto layer = [](const ComparedLayer& one) {
    return object({{"name", json_string(one.name)}, {"us", number(one.us)}});
  };
  const auto group = [](const LayerGroup& one) {
    return object({{"first", indices(one.first)}, {"second", indices(one.second)}});
  };
  return object({{"name", json_string(comparison.name.substr(comparison.name.rfind('/') + 1))},
                 {"layers", array(comparison.layers, layer)},
                 {"groups", array(comparison.groups, group)}});
}

/// The templates that kernels' sources include, as this release has them.
std::string headers_json(std::span<const Survey> engines) {
  const auto is_included = [&](std::string_view name) {
    return std::ranges::any_of(engines, [&](const Survey& survey) {
      return std::ranges::any_of(survey.plan.kernels, [&](const Kernel& kernel) {
        return kernel.source.text().starts_with(format("#include \"{}\"", name));
      });
    });
  };
  std::vector<std::string> members;
  for (const auto& [name, text] : device_files())
    if (is_included(name)) members.push_back(json_string(name) + ":" + json_string(text));
  return "{" + join(members, ",") + "}";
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
  for (const char c : object({{"release", json_string(version())},
                              {"engines", array(engines, engine_json)},
                              {"comparison", comparison ? comparison_json(*comparison) : "null"},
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
