#include "passes/rewriter.h"

#include <algorithm>
#include <utility>

#include "passes/editing.h"
#include "passes/passes.h"

namespace tenon {

Rewriter::Rewriter(Graph& graph)
    : Builder(graph), graph_(graph), uses_(graph), nodes_(std::exchange(graph.nodes, {})) {}

bool Rewriter::apply(Graph& graph, const Rule& rule) {
  Rewriter rewriter(graph);
  bool changed = false;
  for (const Node& node : rewriter.nodes_) {
    if (rewriter.replace(node, rule))
      changed = true;
    else
      graph.nodes.push_back(node);
  }
  if (changed) remove_dead_code(graph);
  return changed;
}

bool Rewriter::replace(const Node& node, const Rule& rule) {
  const size_t first_node = graph_.nodes.size(), first_value = graph_.values.size();
  origins_.clear();
  const std::optional<ValueId> result = rule(*this, node);
  if (!result) {
    graph_.nodes.resize(first_node, node);
    graph_.values.resize(first_value);
    return false;
  }
  // The old output stays, with its name, its type and its readers.
  const ValueId y = node.output();
  if (graph_.nodes.size() == first_node || graph_.nodes.back().output() != *result || dtype(*result) != dtype(y))
    add(Map{Expr::input(0, dtype(*result))}, {*result}, dtype(y), shape(y));
  graph_.nodes.back().outputs = {y};
  absorb(node);
  for (size_t i = first_node; i < graph_.nodes.size(); ++i)
    if (graph_.nodes[i].origins.empty()) graph_.nodes[i].origins = origins_;
  uses_.producer[y] = -1;
  return true;
}

const Node* Rewriter::producer(ValueId id) const {
  return id < std::ssize(uses_.producer) && uses_.producer[id] >= 0 ? &nodes_[uses_.producer[id]] : nullptr;
}

const Node* Rewriter::sole_reader(ValueId id) const {
  const std::optional<int> reader = uses_.sole_consumer(id);
  return reader ? &nodes_[*reader] : nullptr;
}

std::vector<const Node*> Rewriter::readers(ValueId id) const {
  std::vector<const Node*> nodes;
  for (const int reader : uses_.consumers[id]) nodes.push_back(&nodes_[reader]);
  return nodes;
}

void Rewriter::absorb(const Node& node) { merge_origins(origins_, node.origins); }

bool is_view(const Node& node) { return node.as<Reshape>() || node.as<Transpose>() || node.as<Slice>(); }

bool has_one_fixed_matrix(const Rewriter& r, const Node& matmul) {
  const Shape& shape = r[matmul.inputs[1]].shape;
  return !matmul.is_scaled_product() && computed_type(r.dtype(matmul.output())) == DType::kF32 &&
         std::all_of(matmul.inputs.begin() + 1, matmul.inputs.end(),
                     [&](ValueId id) { return r[id].constant.has_value(); }) &&
         product(std::span(shape).first(shape.size() - 2)) == 1 && product(shape) != 0;
}

const Node* concat_before_pointwise(const Rewriter& r, const Node& node) {
  const auto* conv = node.as<Conv>();
  const auto is_one_pixel = [](const WindowAxis& axis) {
    return axis.size == 1 && axis.stride == 1 && axis.pad_before == 0 && axis.pad_after == 0;
  };
  const auto is_known = [&](ValueId id) { return r[id].constant.has_value(); };
  if (conv == nullptr || conv->groups != 1 || !std::ranges::all_of(conv->window, is_one_pixel) ||
      !is_float(r.dtype(node.output())) || !std::all_of(node.inputs.begin() + 1, node.inputs.end(), is_known))
    return nullptr;
  const Node* const concat = r.made_by<Concat>(node.inputs[0]);
  const bool serves = concat != nullptr && concat->as<Concat>()->axis == 1 && r.sole_reader(node.inputs[0]) &&
                      std::ranges::all_of(concat->inputs, [&](ValueId id) { return r[id].shape[1].is_constant(); });
  return serves ? concat : nullptr;
}

bool has_few_rows(const Shape& result) {
  constexpr int64_t kMostRows = 8;
  return product(std::span(result).first(result.size() - 1)).max() <= kMostRows;
}

bool mentions(const Expr& expr, Expr::Kind kind) {
  return std::ranges::any_of(to_tape(expr), [&](const TapeStep& step) { return step.expr->kind == kind; });
}

}  // namespace tenon
