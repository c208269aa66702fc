#include "onnx/operators.h"

#include <algorithm>

#include "onnx/links.h"

namespace tenon::onnx {
namespace {

std::vector<Operator> sorted_rows(std::initializer_list<Operators> families, std::vector<Operator> rows = {}) {
  for (const Operators family : families) rows.insert(rows.end(), family.begin(), family.end());
  std::ranges::sort(rows, {}, &Operator::name);
  return rows;
}

const std::vector<Operator>& plugin_rows() {
  static const std::vector<Operator> table =
      sorted_rows({tensorrt::efficient_nms_operators(), tensorrt::batched_nms_operators(),
                   tensorrt::sampling_operators(), tensorrt::layer_operators(), mmdeploy::plugin_operators()});
  return table;
}

const Operator* find_row(const std::vector<Operator>& table, std::string_view name) {
  const auto found = std::ranges::lower_bound(table, name, {}, &Operator::name);
  return found != table.end() && found->name == name ? &*found : nullptr;
}

std::string full_name(const Node& node) { return node.domain.empty() ? node.type : node.domain + "." + node.type; }

const Operator* find_by_name(const Node& node) {
  const Operator* op = find_row(all_operators(), full_name(node));
  return op ? op : find_row(plugin_rows(), node.type);
}

/// Why whole domains are refused.
constexpr std::pair<std::string_view, std::string_view> kRefusedDomains[] = {
    {"ai.onnx.ml",
     "The domain ai.onnx.ml is classical machine learning, such as trees and label maps, and Tenon compiles neural "
     "networks only. Run this model with ONNX Runtime, or cut those nodes off with `tenon edit`.\n"},
    {"com.microsoft.nchwc",
     "The domain com.microsoft.nchwc has weights laid out for one kind of CPU. Give the original model, or save it "
     "from "
     "ONNX Runtime at the level ORT_ENABLE_EXTENDED.\n"},
};

std::string describe_unsupported(const Node& node, int64_t opset) {
  if (const Operator* op = find_by_name(node))
    return tenon::format("{} at opset {} (supported from opset {})", op->name, opset, op->since);
  return printable(full_name(node));
}

std::string describe_nodes(const std::vector<std::string>& names) {
  constexpr size_t kShown = 5;
  std::string text = join(std::span(names).first(std::min(names.size(), kShown)), ", ", quote);
  if (names.size() > kShown) text += tenon::format(" and {} more", names.size() - kShown);
  return (names.size() == 1 ? "node " : "nodes ") + text;
}

}  // namespace

const std::vector<Operator>& all_operators() {
  static const std::vector<Operator> table = sorted_rows({elementwise_operators(),
                                                          activation_operators(),
                                                          shape_operators(),
                                                          generator_operators(),
                                                          reduction_operators(),
                                                          matrix_operators(),
                                                          window_operators(),
                                                          normalization_operators(),
                                                          indexing_operators(),
                                                          resize_operators(),
                                                          sampling_operators(),
                                                          quantization_operators(),
                                                          attention_operators(),
                                                          recurrent_operators(),
                                                          flow_operators(),
                                                          sequence_operators(),
                                                          compaction_operators(),
                                                          loss_operators(),
                                                          signal_operators(),
                                                          scatter_operators(),
                                                          selection_operators(),
                                                          bit_operators(),
                                                          region_operators(),
                                                          ngram_operators(),
                                                          packed_block_operators(),
                                                          random_operators(),
                                                          retired_operators(),
                                                          microsoft::activation_operators(),
                                                          microsoft::product_operators(),
                                                          microsoft::normalization_operators(),
                                                          microsoft::attention_operators(),
                                                          microsoft::quantized_operators(),
                                                          microsoft::packed_weight_operators(),
                                                          microsoft::forerunner_operators()},
                                                         plugin_rows());
  return table;
}

const Operator* find_operator(const Node& node, int64_t opset) {
  const Operator* op = find_by_name(node);
  return op && (opset >= op->since || !node.domain.empty()) ? op : nullptr;
}

void require_supported_operators(const Model& model) {
  std::map<std::string, std::vector<std::string>> unsupported;
  std::set<std::string_view> domains;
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
        domains.insert(node->domain);
      }
    }
  }
  if (unsupported.empty()) return;
  std::string list;
  for (const auto& [op, nodes] : unsupported) list += tenon::format("  {}: {}\n", op, describe_nodes(nodes));
  for (const auto& [domain, reason] : kRefusedDomains)
    if (domains.contains(domain)) list += reason;
  fail(ErrorCode::kUnsupported,
       "the model uses operators that Tenon does not support:\n{}Export it without them, or define them with --plugin. "
       "`tenon operators` lists the operators and opsets that are supported",
       list);
}

}  // namespace tenon::onnx
