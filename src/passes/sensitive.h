// Floats that a later function magnifies, so that their absolute error counts, however large they are.
#pragma once

#include "ir/graph.h"

namespace tenon {

enum class AngleUse : uint8_t {
  kNone,
  kAlso,  ///< The value serves other ends too.
  kOnly,
};

/// By value: whether it reaches a sine, a cosine or a tangent with no layer of the network in between.
std::vector<AngleUse> find_angles(const Graph& graph);

/// By value: whether it lies between a matrix product and the softmax of an attention.
std::vector<bool> find_scores(const Graph& graph);

}  // namespace tenon
