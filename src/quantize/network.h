// An ONNX model as a graph of primitives in which chosen tensors can be found by name.
#pragma once

#include "edit/model.h"
#include "onnx/import.h"

namespace tenon {

/// Tensors of a graph, by the model's names for them.
using TensorIds = std::map<std::string, ValueId>;

struct Network {
  /// Its outputs are the model's and then the `tensors`, so those outlast any pass.
  Graph graph;
  std::vector<ValueId> results;  ///< The model's own outputs.
  TensorIds tensors;
};

enum class Optimize : bool { kNo, kYes };

Network import_network(edit::Model model, const std::vector<std::string>& tensors, const ImportOptions& options,
                       Optimize optimize_it = Optimize::kYes);

/// The values whose errors stand for the outputs' when the `sources` change. They are the outputs, with two
/// exceptions. An output that is chosen by comparing values (an argmax, top-k or NMS) jumps about, so the floats that
/// it is chosen from count instead. And the parts of a concatenation, such as boxes and scores, each count alone.
std::vector<ValueId> measured_values(const Network& network, const std::vector<ValueId>& sources);

/// By value: whether one of `values` depends on it, or is it.
std::vector<bool> values_behind(const Graph& graph, const std::vector<ValueId>& values);

}  // namespace tenon
