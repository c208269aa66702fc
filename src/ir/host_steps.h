// What the whole compiler needs to know of Measure, Derive, If and Loop.
#pragma once

#include <span>
#include <vector>

#include "ir/graph.h"

namespace tenon {

/// How deep bodies may lie within bodies.
constexpr int kMaxNesting = 8;

bool is_host_step(const Node& node);
bool has_host_steps(const Graph& graph);
/// In the order in which they take the node's inputs.
std::vector<const Graph*> bodies_of(const Node& node);

/// What has to be set for the first `count` outputs of `body` to stand as the node's outputs.
Assignment handover_from(const Graph& body, const Graph& graph, const Node& node, size_t count);
/// What has to be set for a loop's first inputs to stand as the values that it carries.
Assignment handover_into_loop(const Graph& graph, const Node& loop);

/// Moves each Derive up to the host step before it, or to the start, where it keeps no kernels apart.
void hoist_derivations(std::vector<Node>& nodes);

/// A graph made of some nodes of another.
struct Extract {
  Graph graph;
  std::vector<ValueId> inputs;  ///< What each of its inputs is in the other graph.
};
/// The graph that computes `outputs` with those of `nodes` that they need, and with every host step among them. Its
/// inputs are `inputs`, then whatever else it reads and is no constant.
Extract extract(const Graph& graph, std::span<const Node> nodes, std::span<const ValueId> inputs,
                std::span<const ValueId> outputs);

/// The part of `check_node` that is for host steps. It does not look at the nodes of bodies.
void check_host_step(const Graph& graph, const Node& node);

}  // namespace tenon
