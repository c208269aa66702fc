// One graph that computes any quantisation of a network, so that trying hundreds on a GPU takes one build. Each layer
// is there twice, in float and with rounded operands, and further inputs choose between them and give the grids.
#pragma once

#include "quantize/network.h"
#include "quantize/ties.h"

namespace tenon::quantization {

struct SwitchedNetwork {
  /// Its outputs are `measured`, then `shifts`.
  Graph graph;
  /// By node: the maps that give their second input if their first is not zero, and else their third.
  std::vector<bool> is_switch;
  /// The inputs from this one on are settings.
  size_t first_setting = 0;
  std::vector<ValueId> measured;
  /// By layer: each channel's mean in float less its mean with rounded operands.
  std::map<int, ValueId> shifts;
};

/// What `switch_network` needs `import_network` to keep. With each layer's output in sight, no pass changes its
/// weights.
std::vector<std::string> tensors_to_keep(const edit::Model& model, const Placement& placement);

/// By layer: the index of its product among the nodes. It lacks the layers that stay in float, and those with no
/// bearing on the `measured_values`.
std::map<int, int> find_products(const Network& network, const Placement& placement);

SwitchedNetwork switch_network(const Network& network, const Placement& placement, const WeightRule& rule,
                               const TiedScales& tied = {});

/// The settings that make it compute `choice`.
TensorMap settings_for(const SwitchedNetwork& network, const Placement& placement, const Choice& choice);

}  // namespace tenon::quantization
