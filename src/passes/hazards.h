// Which floats may not survive being stored in 16 bits. Only the graph's structure and its constants are looked at.
#pragma once

#include "ir/graph.h"

namespace tenon {

struct Hazards {
  bool huge = false;        ///< Made from a constant beyond float16's range, as a mask is.
  bool extreme = false;     ///< A square, an exponential, a sum or something plus a tiny epsilon: the inside of a norm.
  bool position = false;    ///< Comes from a wide integer or becomes one, so every digit counts.
  bool magnified = false;   ///< An angle or an attention's score, whose absolute error counts.
  bool only_angle = false;  ///< An angle and nothing else.

  bool exceeds_float16() const { return huge || extreme; }
  friend Hazards operator|(Hazards a, Hazards b) {
    return {a.huge || b.huge, a.extreme || b.extreme, a.position || b.position, a.magnified || b.magnified,
            a.only_angle && b.only_angle};
  }
};

/// By value, for a graph with no host steps.
std::vector<Hazards> find_hazards(const Graph& graph);

/// Whether the node is a matrix product as small as a change of coordinates, with positions as an operand.
bool transforms_positions(const Graph& graph, const Node& node, const std::vector<Hazards>& hazards);

}  // namespace tenon
