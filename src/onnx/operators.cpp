#include "onnx/operators.h"

#include <algorithm>

#include "onnx/links.h"

namespace tenon::onnx {
namespace {

const Operator* find_by_name(const Node& node) {
  const std::vector<Operator>& table = all_operators();
  const auto found = std::lower_bound(table.begin(), table.end(), node.type,
                                      [](const Operator& op, const std::string& name) { return op.name < name; });
  // TensorRT finds its plugins by name alone, so exporters put them in any domain.
  const bool is_known_domain =
      node.domain.empty() || node.type.ends_with("_TRT") || node.type == "CustomLayerNormalization";
  return is_known_domain && found != table.end() && found->name == node.type ? &*found : nullptr;
}

std::string describe_unsupported(const Node& node, int64_t opset) {
  if (const Operator* op = find_by_name(node))
    return tenon::format("{} at opset {} (supported from opset {})", op->name, opset, op->since);
  return printable(node.domain.empty() ? node.type : node.domain + "." + node.type);
}

std::string describe_nodes(const std::vector<std::string>& names) {
  constexpr size_t kShown = 5;
  std::string text = join(std::span(names).first(std::min(names.size(), kShown)), ", ", quote);
  if (names.size() > kShown) text += tenon::format(" and {} more", names.size() - kShown);
  return (names.size() == 1 ? "node " : "nodes ") + text;
}

}  // namespace

const std::vector<Operator>& all_operators() {
  static const std::vector<Operator> table = [] {
    std::vector<Operator> rows;
    for (const Operators family :
         {elementwise_operators(),  activation_operators(), shape_operators(),        generator_operators(),
          reduction_operators(),    matrix_operators(),     window_operators(),       normalization_operators(),
          indexing_operators(),     resize_operators(),     sampling_operators(),     quantization_operators(),
          attention_operators(),    recurrent_operators(),  flow_operators(),         sequence_operators(),
          compaction_operators(),   loss_operators(),       signal_operators(),       scatter_operators(),
          selection_operators(),    bit_operators(),        region_operators(),       ngram_operators(),
          packed_block_operators(), random_operators(),     efficient_nms_operators()})
      rows.insert(rows.end(), family.begin(), family.end());
    std::sort(rows.begin(), rows.end(), [](const Operator& a, const Operator& b) { return a.name < b.name; });
    return rows;
  }();
  return table;
}

const Operator* find_operator(const Node& node, int64_t opset) {
  const Operator* op = find_by_name(node);
  return op && opset >= op->since ? op : nullptr;
}

void require_supported_operators(const Model& model) {
  std::map<std::string, std::vector<std::string>> unsupported;
  std::set<const Function*> functions_seen;
  std::vector<std::pair<const Body*, int64_t>> pending = {{&model.graph, model.opset()}};
  while (!pending.empty()) {
    const auto [graph, opset] = pending.back();
    pending.pop_back();
    if (opset > kNewestOpset)
      fail(ErrorCode::kUnsupported,
           "the model uses opset {}, and this release knows opsets up to {}. Export it with an older opset, or update "
           "Tenon",
           opset, kNewestOpset);
    for (const Node* node : needed_nodes(*graph)) {
      for (const Body* subgraph : subgraphs_of(*node)) pending.emplace_back(subgraph, opset);
      if (const Function* function = model.function_for(*node)) {
        if (functions_seen.insert(function).second) pending.emplace_back(&function->body, model.opset_of(*function));
      } else if (!model.plugin_for(*node) && !find_operator(*node, opset)) {
        unsupported[describe_unsupported(*node, opset)].push_back(node->label());
      }
    }
  }
  if (unsupported.empty()) return;
  std::string list;
  for (const auto& [op, nodes] : unsupported) list += tenon::format("  {}: {}\n", op, describe_nodes(nodes));
  fail(ErrorCode::kUnsupported,
       "the model uses operators that Tenon does not support:\n{}Export it without them, or define them with --plugin. "
       "`tenon operators` lists the operators and opsets that are supported",
       list);
}

}  // namespace tenon::onnx
