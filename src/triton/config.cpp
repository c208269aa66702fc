#include "triton/config.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "triton/server.h"

namespace tenon::triton {
namespace {

using nlohmann::json;

json port_entry(const ServedPort& port, bool has_batch) {
  const std::vector<int64_t> sizes(port.shape.begin() + (has_batch ? 1 : 0), port.shape.end());
  json entry = {{"name", port.name}, {"data_type", type_names(port.dtype, port.name).in_config}, {"dims", sizes}};
  // Triton has no tensor without axes.
  if (sizes.empty()) entry["dims"] = {1};
  if (sizes.empty() && has_batch) entry["reshape"] = {{"shape", json::array()}};
  return entry;
}

void check_listed(const json& entry, const std::vector<ServedPort>& ports, bool has_batch, std::string_view role) {
  const std::string name = entry.value("name", "");
  const auto port = std::ranges::find(ports, name, &ServedPort::name);
  if (port == ports.end()) {
    fail(ErrorCode::kInvalidArgument, "config.pbtxt lists the {} {}, and the model's are {}", role, quote(name),
         join(ports, ", ", [](const ServedPort& each) { return quote(each.name); }));
  }
  const auto sizes_of = [](const json& given) {
    return (given.contains("reshape") ? given["reshape"].value("shape", json::array())
                                      : given.value("dims", json::array()))
        .get<std::vector<int64_t>>();
  };
  const auto agree = [](int64_t a, int64_t b) { return a == b || a == kOpenSize || b == kOpenSize; };
  const json own = port_entry(*port, has_batch);
  if (entry.value("data_type", "") != own.value("data_type", "") ||
      !std::ranges::equal(sizes_of(entry), sizes_of(own), agree)) {
    fail(ErrorCode::kInvalidArgument,
         "config.pbtxt has the {} {} as {} [{}], and the model as {} [{}]. Correct it, or leave it out", role,
         quote(name), entry.value("data_type", ""), join(sizes_of(entry), ", "), own.value("data_type", ""),
         join(sizes_of(own), ", "));
  }
}

void complete_ports(json& listed, const std::vector<ServedPort>& ports, bool has_batch, std::string_view role) {
  if (listed.is_null()) listed = json::array();
  for (const json& entry : listed) check_listed(entry, ports, has_batch, role);
  // A user who lists some outputs wants only those.
  if (role == "output" && !listed.empty()) return;
  for (const ServedPort& port : ports) {
    if (std::ranges::none_of(listed, [&](const json& entry) { return entry.value("name", "") == port.name; }))
      listed.push_back(port_entry(port, has_batch));
  }
}

}  // namespace

TextOptions options_in(const json& config) {
  TextOptions texts;
  const json parameters = config.value("parameters", json::object());
  for (const auto& [name, value] : parameters.items())
    if (name != kMetadataParameter && !name.starts_with("TRITON_")) texts[name] = value.value("string_value", "");
  return texts;
}

std::optional<int64_t> max_batch_in(const json& config) {
  const int64_t given = config.value("max_batch_size", 0);
  const auto lists = [&](const char* key) { return !config.value(key, json::array()).empty(); };
  return given > 0 || lists("input") || lists("output") ? std::optional(given) : std::nullopt;
}

void complete_config(json& config, const Interface& interface) {
  config["max_batch_size"] = interface.max_batch;
  complete_ports(config["input"], interface.inputs, interface.max_batch > 0, "input");
  complete_ports(config["output"], interface.outputs, interface.max_batch > 0, "output");
  if (interface.max_batch > 1 && !config.contains("dynamic_batching") && !config.contains("sequence_batching"))
    config["dynamic_batching"] = json::object();
}

}  // namespace tenon::triton
