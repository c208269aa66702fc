// What the import and the passes ask of a node before they compute it ahead of the run.
#pragma once

#include "ir/graph.h"

namespace tenon::cpu {

/// Whether its result may depend on a symbol though its inputs are constants.
bool mentions_symbols(const Graph& graph, const Node& node);

/// The terms that a convolution or a matrix product sums, at the typical sizes. Zero for any other node.
double multiplications_of(const Graph& graph, const Node& node);

/// A few bytes of a model can describe a product or a window that takes days. This admits about a minute of one core.
/// It goes by sizes and not by the clock, so that a model compiles alike on every machine.
class FoldingBudget {
 public:
  /// False, with nothing spent, if too little is left. A node that only passes over its elements costs nothing.
  bool spend_on(const Graph& graph, const Node& node);

 private:
  double seconds_left_ = 60;
};

}  // namespace tenon::cpu
