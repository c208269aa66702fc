#include "compiler/check/overflow.h"

#include <algorithm>

#include "compiler/check/name_patterns.h"
#include "compiler/check/probe.h"
#include "compiler/check/work.h"
#include "ir/host_steps.h"

namespace tenon {
namespace {

/// The alternative is a build for each layer, so this may cost more than a check does.
constexpr double kMostWorkAfterOverflow = 10 * kMostWork;
/// Widened nodes may be fused otherwise, and so store other tensors.
constexpr int kMostScans = 4;

/// The layers that read what these nodes give, and would be the next to overflow.
NodeNames readers_of(const Graph& graph, const NodeNames& nodes) {
  NodeNames readers;
  std::vector<bool> is_large(graph.values.size());
  for (const Node& node : graph.nodes) {
    for (const Graph* body : bodies_of(node)) readers.merge(readers_of(*body, nodes));
    const bool reads = std::ranges::any_of(node.inputs, [&](ValueId id) { return is_large[id]; });
    if (reads) readers.insert(node.origins.begin(), node.origins.end());
    const bool gives = std::ranges::any_of(node.origins, [&](const std::string& name) { return nodes.contains(name); });
    for (const ValueId id : node.outputs) is_large[id] = gives || (reads && only_moves(node));
  }
  return readers;
}

}  // namespace

std::optional<NodeNames> widened_after_overflow(const Graph& imported, BuildOptions options,
                                                const std::vector<std::string>& reported, const TensorMap& inputs) {
  const std::string before = to_string(prepared(imported, options));
  options.widened.insert(reported.begin(), reported.end());
  Graph network = prepared(imported, options);
  const bool scans = !inputs.empty() && work_of(network, inputs) <= kMostWorkAfterOverflow;
  if (!scans) {
    options.widened.merge(readers_of(imported, {reported.begin(), reported.end()}));
    network = prepared(imported, options);
  }
  for (int scan = 0; scans && scan < kMostScans; ++scan) {
    const size_t count = options.widened.size();
    bool still_overflows = false;
    for (const auto& [name, magnitude] : run_exactly(network, inputs).large_halves) {
      options.widened.insert(name);
      still_overflows |= magnitude > kLargestHalf;
    }
    if (options.widened.size() == count) {
      if (still_overflows) return std::nullopt;
      break;
    }
    network = prepared(imported, options);
  }
  return to_string(network) != before ? std::optional(options.widened) : std::nullopt;
}

std::string describe_nodes(const NodeNames& nodes, const Graph& imported) {
  constexpr size_t kMostListed = 16;
  const std::vector<std::string> patterns = patterns_for(nodes, all_origins(imported));
  const size_t listed = std::min(patterns.size(), kMostListed);
  return format("{} node{} ({}{})", nodes.size(), nodes.size() == 1 ? "" : "s",
                join(std::span(patterns).first(listed), ", ", quote), listed < patterns.size() ? " and more" : "");
}

}  // namespace tenon
