#include "onnxruntime/claims.h"

#include <algorithm>

#include "hosts/guesses.h"
#include "onnx/links.h"
#include "onnx/operators.h"

namespace tenon::ort {
namespace {

/// The importer's error, if it would be the same for the sizes that calls will bring.
std::optional<std::string> refusal_of(const onnx::Model& model) {
  const std::vector<onnx::Declaration>& inputs = model.graph.inputs;
  if (!std::ranges::all_of(inputs, [](const onnx::Declaration& input) { return input.shape.has_value(); })) return {};
  for (const int64_t size : kGuessedSizes) {
    try {
      onnx::require_distinct_names(model);
      import_model(model, {.shapes = guessed_shapes(inputs, {}, size)});
      return std::nullopt;
    } catch (const Error& error) {
      if (error.code() == ErrorCode::kUnsupported || !leaves_sizes_open(inputs)) return error.what();
      if (!leaves_sizes_open(inputs, 1)) break;
    }
  }
  return std::nullopt;
}

class Claimer {
 public:
  Claimer(const HostGraph& graph, const std::vector<bool>& is_free)
      : graph_(graph),
        nodes_(graph.model.graph.nodes),
        links_(graph.model.graph),
        is_ours_(is_free),
        reasons_(nodes_.size()) {
    for (size_t i = 0; i < nodes_.size(); ++i)
      if (std::string reason = is_free[i] ? missing_operator(graph, nodes_[i]) : ""; !reason.empty()) leave(i, reason);
  }

  Claims settle() {
    while (true) {
      const std::vector<std::vector<int>> parts = find_parts();
      if (std::ranges::all_of(parts,
                              [&](const std::vector<int>& part) { return accepted_.contains(part) || try_part(part); }))
        return {parts, reasons_};
    }
  }

 private:
  void leave(size_t node, const std::string& reason) {
    is_ours_[node] = false;
    reasons_[node] = reason;
  }

  /// Each node runs as late as it can, which keeps weights and arithmetic on shapes with the nodes that read them.
  /// Counted from the end, the stages are in turn the others' and ours.
  std::vector<std::vector<int>> find_parts() const {
    std::vector<int> stages(nodes_.size());
    for (size_t i = nodes_.size(); i-- > 0;) {
      for (const std::string& name : nodes_[i].outputs)
        for (const int reader : links_.consumers(name)) stages[i] = std::max(stages[i], stages[reader]);
      if ((stages[i] % 2 == 1) != is_ours_[i]) ++stages[i];
    }
    std::map<int, std::vector<int>, std::greater<>> by_stage;
    for (size_t i = 0; i < nodes_.size(); ++i)
      if (is_ours_[i]) by_stage[stages[i]].push_back(static_cast<int>(i));
    std::vector<std::vector<int>> parts;
    parts.reserve(by_stage.size());
    for (auto& [stage, part] : by_stage) parts.push_back(std::move(part));
    return parts;
  }

  /// Leaves the node to others unless an engine can have that value as an input or an output.
  bool can_cross(const std::string& name, int node) {
    const onnx::Declaration& value = graph_.values.at(name);
    if (dtype_from_number(value.element_type) && (!value.shape || value.shape->size() <= kMaxRank)) return true;
    leave(node, format("{} is not a tensor of a type that an engine takes or gives", quote(name)));
    return false;
  }

  /// If it gives false, it has left at least one node to others.
  bool try_part(const std::vector<int>& part) {
    const auto is_outside = [&](int node) { return !std::ranges::binary_search(part, node); };
    std::vector<std::string> inputs, outputs;
    bool all_cross = true;
    for (const int node : part) {
      for (const std::string& name : onnx::names_read(nodes_[node])) {
        if (graph_.model.graph.initializers.contains(name) || !is_outside(links_.producer(name).value_or(-1))) continue;
        all_cross &= can_cross(name, node);
        if (std::ranges::count(inputs, name) == 0) inputs.push_back(name);
      }
      for (const std::string& name : nodes_[node].outputs) {
        if (!graph_.outputs.contains(name) && std::ranges::none_of(links_.consumers(name), is_outside)) continue;
        all_cross &= can_cross(name, node);
        outputs.push_back(name);
      }
    }
    if (!all_cross) return false;
    const std::optional<std::string> refusal =
        outputs.empty() ? "nothing reads its outputs" : refusal_of(graph_.part(part, inputs, outputs));
    if (!refusal) return accepted_.insert(part).second;
    for (const int node : part) {
      const std::string blame = format("node {} ({}): ", quote(nodes_[node].label()), printable(nodes_[node].type));
      if (!refusal->starts_with(blame)) continue;
      leave(node, refusal->substr(blame.size()));
      return false;
    }
    for (const int node : part) leave(node, *refusal);
    return false;
  }

  const HostGraph& graph_;
  const std::vector<onnx::Node>& nodes_;
  const onnx::Links links_;
  std::vector<bool> is_ours_;
  std::vector<std::string> reasons_;
  std::set<std::vector<int>> accepted_;
};

}  // namespace

std::string missing_operator(const HostGraph& graph, const onnx::Node& node) {
  const int64_t opset = graph.model.opset();
  if (!graph.model.plugin_for(node) && !onnx::find_operator(node, opset)) {
    return node.domain.empty() ? format("Tenon has no {} at opset {}", printable(node.type), opset)
                               : format("Tenon has no {}.{}", printable(node.domain), printable(node.type));
  }
  for (const onnx::Body* body : onnx::subgraphs_of(node))
    for (const onnx::Node& inner : body->nodes)
      if (std::string reason = missing_operator(graph, inner); !reason.empty()) return reason;
  return "";
}

Claims claim_nodes(const HostGraph& graph, const std::vector<bool>& is_free) {
  return Claimer(graph, is_free).settle();
}

}  // namespace tenon::ort
