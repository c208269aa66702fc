#include "passes/nested_hazards.h"

#include <utility>

#include "ir/host_steps.h"

namespace tenon {
namespace {

/// Where a graph's values are in the flat one, once for each copy of the graph.
struct FlatPlaces {
  std::vector<std::vector<ValueId>> of_copy;
  std::vector<FlatPlaces> of_body;
};

/// Makes a graph with no host steps in which the same values reach one another. It is only for looking at: a Concat
/// stands for "any of these", whatever their shapes.
class Flattener {
 public:
  Graph flatten(const Graph& graph, FlatPlaces& places) && {
    std::vector<ValueId> inputs;
    inputs.reserve(graph.inputs.size());
    for (const NamedValue& input : graph.inputs) inputs.push_back(copy_of(graph[input.value]));
    for (const ValueId output : add_graph(graph, inputs, places)) flat_.outputs.push_back({"", output});
    return std::move(flat_);
  }

 private:
  ValueId copy_of(const Value& value) {
    flat_.values.push_back(value);
    return static_cast<ValueId>(flat_.values.size()) - 1;
  }

  void link(std::vector<ValueId> sources, ValueId result) {
    flat_.nodes.push_back({Concat{}, std::move(sources), {result}});
  }

  /// Gives its outputs.
  std::vector<ValueId> add_graph(const Graph& graph, std::span<const ValueId> inputs, FlatPlaces& places) {
    std::vector<ValueId> place(graph.values.size());
    for (size_t id = 0; id < place.size(); ++id) place[id] = copy_of(graph.values[id]);
    for (size_t i = 0; i < inputs.size(); ++i) place[graph.inputs[i].value] = inputs[i];
    size_t bodies = 0;
    for (Node node : graph.nodes) {
      for (auto* ids : {&node.inputs, &node.outputs})
        for (ValueId& id : *ids) id = place[id];
      const size_t first = std::exchange(bodies, bodies + bodies_of(node).size());
      places.of_body.resize(std::max(places.of_body.size(), bodies));
      add_node(std::move(node), std::span(places.of_body).subspan(first));
    }
    std::vector<ValueId> outputs;
    outputs.reserve(graph.outputs.size());
    for (const NamedValue& output : graph.outputs) outputs.push_back(place[output.value]);
    places.of_copy.push_back(std::move(place));
    return outputs;
  }

  void add_node(Node node, std::span<FlatPlaces> bodies) {
    std::vector<ValueId> first, second;
    if (const auto* branch = node.as<If>()) {
      const size_t taken = branch->if_true->inputs.size();
      first = add_graph(*branch->if_true, std::span(node.inputs).first(taken), bodies[0]);
      second = add_graph(*branch->if_false, std::span(node.inputs).subspan(taken), bodies[1]);
    } else if (const auto* loop = node.as<Loop>()) {
      // Two turns show what one hands to the next.
      first = add_graph(*loop->body, node.inputs, bodies[0]);
      for (int i = 0; i < loop->carried; ++i) {
        const ValueId carried = copy_of((*loop->body)[loop->body->inputs[i].value]);
        link({node.inputs[i], first[i]}, carried);
        node.inputs[i] = first[i] = carried;
      }
      second = add_graph(*loop->body, node.inputs, bodies[0]);
    } else if (is_host_step(node)) {
      return link(node.inputs, node.output());
    } else {
      return flat_.nodes.push_back(std::move(node));
    }
    for (size_t i = 0; i < node.outputs.size(); ++i) link({first[i], second[i]}, node.outputs[i]);
  }

  Graph flat_;
};

NestedHazards hazards_at(const FlatPlaces& places, const std::vector<Hazards>& flat) {
  NestedHazards nested = {std::vector<Hazards>(places.of_copy.front().size(), {.only_angle = true})};
  for (const std::vector<ValueId>& place : places.of_copy)
    for (size_t id = 0; id < place.size(); ++id) nested.of_value[id] = nested.of_value[id] | flat[place[id]];
  for (const FlatPlaces& body : places.of_body) nested.of_body.push_back(hazards_at(body, flat));
  return nested;
}

}  // namespace

NestedHazards find_nested_hazards(const Graph& graph) {
  if (!has_host_steps(graph)) return {find_hazards(graph)};
  FlatPlaces places;
  const Graph flat = Flattener().flatten(graph, places);
  return hazards_at(places, find_hazards(flat));
}

}  // namespace tenon
