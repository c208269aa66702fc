#include "report/comparison.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <numeric>

#include "io/json.h"
#include "io/text.h"

namespace tenon::report {
namespace {

constexpr size_t kMostProfiledLayers = 100'000;

using StepsByNode = std::map<std::string, int, std::less<>>;

StepsByNode first_steps(const Program& program) {
  StepsByNode steps;
  for (int step = 0; step < std::ssize(program.steps); ++step)
    for (const std::string& node : program.steps[step].info.origins) steps.emplace(node, step);
  return steps;
}

std::vector<LayerGroup> group_layers(const Program& first, const std::vector<ComparedLayer>& second) {
  const auto count = static_cast<int>(first.steps.size());
  std::vector<int> leaders(count + second.size());
  std::iota(leaders.begin(), leaders.end(), 0);
  const auto leader_of = [&](int layer) {
    while (leaders[layer] != layer) layer = leaders[layer] = leaders[leaders[layer]];
    return layer;
  };
  std::map<std::string_view, int> holders;
  for (int layer = 0; layer < std::ssize(leaders); ++layer) {
    for (const std::string& node : layer < count ? first.steps[layer].info.origins : second[layer - count].nodes) {
      const int other = leader_of(holders.emplace(node, layer).first->second), own = leader_of(layer);
      leaders[std::max(own, other)] = std::min(own, other);
    }
  }
  std::map<int, LayerGroup> by_leader;
  for (int layer = 0; layer < std::ssize(leaders); ++layer) {
    LayerGroup& group = by_leader[leader_of(layer)];
    layer < count ? group.first.push_back(layer) : group.second.push_back(layer - count);
  }
  std::vector<LayerGroup> groups;
  groups.reserve(by_leader.size());
  for (auto& [leader, group] : by_leader) groups.push_back(std::move(group));
  return groups;
}

/// TensorRT writes "a + b", "a || b" and "PWN(a, b)", and names a stretch of nodes "{ForeignNode[a...z]}".
std::vector<std::string> nodes_in(std::string_view name, const Program& program, const StepsByNode& known) {
  if (known.contains(name)) return {std::string(name)};
  // Such a layer is named after the one that it serves.
  if (name.starts_with("Reformatting ")) return {};
  std::vector<std::string> nodes;
  std::vector<int> steps;
  const auto take = [&](std::string_view part) {
    const auto found = known.find(part);
    if (found != known.end()) nodes.push_back(found->first), steps.push_back(found->second);
    return found != known.end();
  };
  for (const std::string_view whole : split(name, "+|")) {
    if (take(whole)) continue;
    for (const std::string_view part : split(whole, "(),[]{}")) {
      const size_t dots = part.find("...");
      if (!take(part) && dots != std::string_view::npos) take(part.substr(0, dots)), take(part.substr(dots + 3));
    }
  }
  if (name.find("ForeignNode[") == std::string_view::npos || steps.size() < 2) return nodes;
  for (int step = std::ranges::min(steps); step < std::ranges::max(steps); ++step)
    if (const auto& origins = program.steps[step].info.origins; !origins.empty()) nodes.push_back(origins.front());
  return nodes;
}

}  // namespace

Comparison compare_engines(const Survey& first, const Survey& second) {
  Comparison comparison = {second.name};
  for (const Step& step : second.network().steps) {
    const size_t index = comparison.layers.size();
    comparison.layers.push_back(
        {step.info.name, step.info.origins, second.run_us ? std::optional(second.step_us[index]) : std::nullopt});
  }
  comparison.groups = group_layers(first.network(), comparison.layers);
  return comparison;
}

Comparison compare_with_profile(const Program& first, std::string_view text, const std::string& name) {
  const auto refuse = [&](std::string_view fault) {
    fail(ErrorCode::kInvalidFile, "{} is not a profile: {}. Give the file that trtexec's --exportProfile wrote.",
         quote(name), fault);
  };
  const nlohmann::json entries = parse_json(text, quote(name));
  if (!entries.is_array()) refuse("it is no array");
  if (entries.size() > kMostProfiledLayers) refuse(format("it has over {} layers", kMostProfiledLayers));
  const StepsByNode known = first_steps(first);
  Comparison comparison = {name};
  for (const nlohmann::json& entry : entries) {
    if (entry.contains("count") && !entry.contains("name")) continue;
    const auto label = entry.find("name"), ms = entry.find(entry.contains("medianMs") ? "medianMs" : "averageMs");
    if (label == entry.end() || !label->is_string() || ms == entry.end() || !ms->is_number() || *ms < 0 || *ms > 1e12)
      refuse(format("layer {} lacks a name or a time", comparison.layers.size() + 1));
    const auto& layer = label->get_ref<const std::string&>();
    comparison.layers.push_back({layer, nodes_in(layer, first, known), 1000 * ms->get<double>()});
  }
  if (comparison.layers.empty()) refuse("it has no layer");
  comparison.groups = group_layers(first, comparison.layers);
  return comparison;
}

}  // namespace tenon::report
