#include "compiler/check/decisions.h"

#include <algorithm>
#include <numeric>
#include <set>
#include <utility>

#include "ir/builder.h"
#include "ir/host_steps.h"

namespace tenon {
namespace {

bool orders(const Node& node) { return node.as<Sort>() || node.as<Suppress>(); }

bool has_ordering(const Graph* graph) {
  return std::ranges::any_of(graph->nodes, [](const Node& node) {
    return orders(node) || std::ranges::any_of(bodies_of(node), has_ordering);
  });
}

/// Whether the map turns a flag into floats other than by choosing between two functions of its data.
bool shows_flag(const Graph& graph, const Node& map) {
  const auto is_data = [&](ValueId id) { return is_float(graph[id].dtype) && !graph[id].constant; };
  return map.as<Map>() && std::ranges::none_of(map.inputs, is_data);
}

/// By value that holds no floats: whether a change in it shows undamped. An index into a grid does not, since the
/// weights beside it change too.
std::vector<bool> find_abrupt(const Graph& graph) {
  std::vector<bool> reaches_end(graph.values.size()), abrupt(graph.values.size());
  for (const NamedValue& output : graph.outputs) reaches_end[output.value] = true;
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    const bool is_step = is_host_step(*node), gives_floats = !is_step && is_float(graph[node->output()].dtype);
    for (const ValueId id : node->inputs) {
      if (is_step || (!gives_floats && reaches_end[node->output()])) reaches_end[id] = true;
      if (!is_step && graph[id].dtype == DType::kBool &&
          (gives_floats ? shows_flag(graph, *node) : abrupt[node->output()]))
        abrupt[id] = true;
    }
  }
  for (size_t id = 0; id < abrupt.size(); ++id)
    abrupt[id] = !is_float(graph.values[id].dtype) && (abrupt[id] || reaches_end[id]);
  return abrupt;
}

/// An output is stored in the model's type, which would hide how the engine stores `x`. A running maximum of one
/// element copies it, and no pass sees through that.
ValueId as_stored(Builder& builder, ValueId x) {
  const Dim count = product(builder.graph()[x].shape);
  return builder.scan(builder.reshape(x, {count, 1}), {.axis = 1, .reduction = Reduction::kMax});
}

}  // namespace

Decisions::Decisions(const Graph& imported) : exposed_(imported) {
  enum Rounding : uint8_t { kFixed, kVaries, kAfterProduct };
  std::vector<Rounding> rounding(imported.values.size());
  std::vector<bool> is_lost(imported.values.size());
  for (const NamedValue& input : imported.inputs) rounding[input.value] = kVaries;
  const std::vector<bool> abrupt = find_abrupt(imported);

  Builder builder(exposed_);
  std::set<std::string> names;
  for (const NamedValue& output : imported.outputs) names.insert(output.name);
  const auto add_output = [&](ValueId id) {
    std::string name = format("inner {}", exposed_.outputs.size());
    while (names.contains(name)) name += '\'';
    return exposed_.outputs.emplace_back(NamedValue{name, id});
  };

  std::set<ValueId> tapped;
  for (const Node& node : imported.nodes) {
    Rounding most = kFixed, of_floats = kFixed;
    for (const ValueId id : node.inputs) {
      most = std::max(most, rounding[id]);
      if (is_float(imported[id].dtype)) of_floats = std::max(of_floats, rounding[id]);
    }
    const bool is_product =
        node.as<Conv>() || node.as<MatMul>() || node.as<SparseConv>() || node.as<Recur>() || !bodies_of(node).empty();
    const bool follows_lost = std::ranges::any_of(node.inputs, [&](ValueId id) { return is_lost[id]; });
    const bool hides = std::ranges::any_of(bodies_of(node), has_ordering);
    for (const ValueId id : node.outputs) {
      rounding[id] = is_product && most != kFixed ? kAfterProduct : most;
      is_lost[id] = follows_lost || hides;
    }
    const bool decides =
        orders(node) ? of_floats != kFixed : node.as<Map>() && abrupt[node.output()] && of_floats == kAfterProduct;
    if (follows_lost || !(decides || hides)) continue;
    has_hidden_ |= hides;
    if (decides) made_.push_back(add_output(node.output()));
    for (const ValueId id : node.inputs)
      if (is_float(imported[id].dtype) && rounding[id] != kFixed && tapped.insert(id).second)
        judged_.push_back(add_output(orders(node) ? as_stored(builder, id) : id).name);
  }
  for (const NamedValue& output : imported.outputs)
    if (!is_lost[output.value]) judged_.push_back(output.name);
}

Graph Decisions::pinned(const TensorMap& reference) const {
  Graph graph = exposed_;
  std::vector<ValueId> replacement(graph.values.size());
  std::iota(replacement.begin(), replacement.end(), 0);
  Builder builder(graph);
  for (Node& node : std::exchange(graph.nodes, {})) {
    for (ValueId& id : node.inputs) id = replacement[id];
    graph.nodes.push_back(node);
    const auto made = std::ranges::find(made_, is_host_step(node) ? -1 : node.output(), &NamedValue::value);
    if (made == made_.end()) continue;
    // The shape may be an expression, which no constant has.
    const Value value = graph[made->value];
    std::vector<Expr> position;
    position.reserve(value.rank());
    for (int axis = 0; axis < value.rank(); ++axis) position.push_back(Expr::index(axis));
    const ValueId table = builder.constant(reference.at(made->name));
    replacement[made->value] = is_constant(value.shape) ? table
                                                        : builder.add(Map{Expr::fetch(0, value.dtype, position)},
                                                                      {table}, value.dtype, value.shape);
  }
  // The decisions stay outputs, so that their operands are stored as in the engine.
  for (NamedValue& output : graph.outputs)
    if (std::ranges::count(judged_, output.name) > 0) output.value = replacement[output.value];
  return graph;
}

TensorMap Decisions::judged(const TensorMap& reference) const {
  TensorMap tensors;
  for (const std::string& name : judged_) tensors[name] = reference.at(name);
  return tensors;
}

}  // namespace tenon
