// slice(f(x)) -> f(slice(x)), along an axis that f does not mix, where that spares a product some of its rows
//
// A classifier that reads one token needs only that token of the last layer's queries, projection and MLP.
#include <algorithm>
#include <utility>

#include "ir/builder.h"
#include "passes/gpu_passes.h"
#include "passes/rewriter.h"

namespace tenon {
namespace {

/// Some adjacent places along one axis.
struct ReadRows {
  int axis = 0;
  Dim start;
  int64_t count = 0;

  bool operator==(const ReadRows&) const = default;
};

/// By input of a node. Nothing stands for all of it.
using RowsOfInputs = std::vector<std::optional<ReadRows>>;

std::optional<ReadRows> rows_kept_by(const Graph& graph, const Node& node) {
  const auto* slice = node.as<Slice>();
  if (slice == nullptr) return std::nullopt;
  const Shape &from = graph[node.inputs[0]].shape, &to = graph[node.output()].shape;
  for (int axis = 0; axis < std::ssize(from); ++axis)
    if (to[axis].is_constant() && to[axis].constant() > 0 && slice->steps[axis] == 1 &&
        4 * to[axis].constant() <= from[axis].typical())
      return ReadRows{axis, slice->starts[axis], to[axis].constant()};
  return std::nullopt;
}

std::optional<int> axis_before_reshape(const Shape& from, const Shape& to, int axis) {
  for (int i = 0; i < std::ssize(from); ++i)
    if (from[i] == to[axis] && product(std::span(from).first(i)) == product(std::span(to).first(axis))) return i;
  return std::nullopt;
}

/// Nothing if the node mixes the rows.
std::optional<RowsOfInputs> rows_needed_for(const Graph& graph, const Node& node, const ReadRows& rows) {
  RowsOfInputs needed(node.inputs.size());
  const Shape& shape = graph[node.output()].shape;
  const auto take = [&](size_t input, int axis) {
    if (!(graph[node.inputs[input]].shape[axis] == 1)) needed[input] = ReadRows{axis, rows.start, rows.count};
  };
  const int axis = rows.axis, last = static_cast<int>(shape.size()) - 1;
  if (const auto* map = node.as<Map>()) {
    const std::vector<TapeStep> tape = to_tape(map->expr);
    for (const TapeStep& step : tape)
      if (step.expr->kind == Expr::Kind::kInput) take(step.expr->index, axis);
    for (const TapeStep& step : tape)
      if (step.expr->kind == Expr::Kind::kFetch && needed[step.expr->index]) return std::nullopt;
  } else if (const auto* transpose = node.as<Transpose>()) {
    take(0, transpose->perm[axis]);
  } else if (node.as<Reshape>()) {
    const std::optional<int> before = axis_before_reshape(graph[node.inputs[0]].shape, shape, axis);
    if (!before) return std::nullopt;
    take(0, *before);
  } else if (node.as<MatMul>() && axis < last) {
    take(0, axis);
    if (axis < last - 1) take(1, axis);
  } else if (node.as<Attention>() && axis == 2 && !node.spans()) {
    take(0, axis);
    if (node.mask()) take(kMaskInput, axis);
  } else if ((node.as<Norm>() && std::ranges::count(node.as<Norm>()->axes, axis) == 0) ||
             (node.as<Softmax>() && node.as<Softmax>()->axis != axis)) {
    take(0, axis);
  } else {
    return std::nullopt;
  }
  return needed;
}

/// By node: what it reads of its inputs, if it can do with some of their rows. By value: the rows that all its readers
/// take.
struct RowDemands {
  std::vector<std::optional<RowsOfInputs>> of_node;
  std::vector<std::optional<ReadRows>> of_value;

  explicit RowDemands(const Graph& graph) : of_node(graph.nodes.size()), of_value(graph.values.size()) {
    std::vector<bool> is_read = Uses(graph).is_output;
    for (size_t i = graph.nodes.size(); i-- > 0;) {
      const Node& node = graph.nodes[i];
      if (const std::optional<ReadRows> kept = rows_kept_by(graph, node))
        of_node[i] = RowsOfInputs{kept};
      else if (node.outputs.size() == 1 && of_value[node.output()])
        of_node[i] = rows_needed_for(graph, node, *of_value[node.output()]);
      for (size_t input = 0; input < node.inputs.size(); ++input) {
        const ValueId id = node.inputs[input];
        const std::optional<ReadRows> rows = of_node[i] ? (*of_node[i])[input] : std::nullopt;
        of_value[id] = !is_read[id] || of_value[id] == rows ? rows : std::nullopt;
        is_read[id] = true;
      }
    }
  }
};

}  // namespace

bool skip_unread_rows(Graph& graph) {
  const RowDemands demands(graph);
  std::vector<bool> is_cut(graph.values.size());
  const auto reads_cut = [&](const Node& node) {
    return std::ranges::any_of(node.inputs, [&](ValueId id) -> bool { return is_cut[id]; });
  };
  Builder builder(graph);
  std::vector<Node> nodes = std::exchange(graph.nodes, {});
  for (size_t i = 0; i < nodes.size(); ++i) {
    Node& node = nodes[i];
    const std::optional<RowsOfInputs>& needed = demands.of_node[i];
    if (auto* slice = node.as<Slice>()) {
      if (reads_cut(node)) slice->starts[needed->front()->axis] = 0;
    } else if (needed && (node.as<MatMul>() || node.as<Attention>() || reads_cut(node))) {
      const ReadRows& rows = *demands.of_value[node.output()];
      const size_t first = graph.nodes.size();
      for (size_t input = 0; input < node.inputs.size(); ++input)
        if (const std::optional<ReadRows>& part = (*needed)[input]; part && !is_cut[node.inputs[input]])
          node.inputs[input] = builder.slice(node.inputs[input], part->axis, part->start, part->count);
      for (Node& added : std::span(graph.nodes).subspan(first)) added.origins = node.origins;
      if (auto* map = node.as<Map>())
        map->expr = rewrite(map->expr, [&](const Expr& part) {
          return part->kind == Expr::Kind::kIndex && part->index == rows.axis ? part + Expr::size(rows.start) : part;
        });
      graph[node.output()].shape[rows.axis] = rows.count;
      is_cut[node.output()] = true;
    }
    graph.nodes.push_back(std::move(node));
  }
  return std::ranges::count(is_cut, true) > 0;
}

}  // namespace tenon
