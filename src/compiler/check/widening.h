// The search for the fewest layers that have to be in float32.
#pragma once

#include <set>

#include "compiler/check/layer_checks.h"
#include "compiler/check/probe.h"

namespace tenon {

using NodeNames = std::set<std::string>;

/// The names of the model's nodes in a graph and its bodies.
NodeNames all_origins(const Graph& graph);

/// `prepare_network`'s result.
Graph prepared(Graph imported, const BuildOptions& options);

/// `network` is `imported` prepared with the options. Keeping layers in float32 does not tighten the tolerance, or a
/// cure could fail by the very check that found it.
double tolerance_for(const Graph& imported, const Graph& network, BuildOptions options);

/// Each of the reference's tensors, by name.
using OutputErrors = std::map<std::string, double>;
OutputErrors errors_of(const TensorMap& outputs, const TensorMap& reference);
double worst_of(const OutputErrors& errors);

/// The layers from which an error above the tolerance leads, unbroken, to an output that does not match. Ascending.
/// That leaves out a fault which later layers heal, such as a mask that becomes infinite.
std::vector<int> implicated_layers(const LayerChecks& checks, const OutputErrors& errors, double tolerance);

struct WideningSearch {
  const Graph& imported;
  const TensorMap& inputs;
  const TensorMap& reference;  ///< The outputs that are judged.
  double tolerance = 0;
  TrialSite site;
  /// The options that also keep these nodes in float32.
  std::function<BuildOptions(const NodeNames&)> options_with;
  /// How many runs may go into leaving out layers that are not needed.
  int most_prunings = 0;
  /// Whether the CPU can follow the network layer by layer, which shortens the search.
  bool looks_inside = true;
};

struct Widening {
  NodeNames nodes;
  double error = 0;  ///< The worst output's.
};

/// If not even all layers in float32 meet the tolerance, it gives those that come near that error, or none where they
/// would gain little.
Widening find_widening(const WideningSearch& search);

}  // namespace tenon
