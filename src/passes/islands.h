// What a model casts to float32 around a product.
#pragma once

#include <set>

#include "ir/graph.h"

namespace tenon {

/// The model's nodes, by name.
struct Islands {
  std::set<std::string> products;
  std::set<std::string> nodes;  ///< Those, and what lies between them and the casts.
};

/// In a graph that no pass has touched yet, and in its bodies.
Islands find_islands(const Graph& imported);

}  // namespace tenon
