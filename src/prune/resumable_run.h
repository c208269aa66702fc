#pragma once

#include "ir/graph.h"

namespace tenon::pruning {

/// A run of a graph on the CPU that stops where it is told, and holds only the tensors that later nodes read.
class ResumableRun {
 public:
  ResumableRun(const Graph& graph, const TensorMap& inputs);

  /// By value: the last node that writes or reads it.
  static std::vector<int> last_uses(const Graph& graph);

  /// Runs on, up to the node `end`. Between calls the graph's constants may change, but nothing else of it.
  void run_to(int end, const Graph& graph, const std::vector<int>& last_uses);
  /// Null for a value that is not computed yet, or that neither came from the last node run nor has a reader to come.
  const Tensor* find(ValueId value) const;

 private:
  std::map<ValueId, Tensor> tensors_;
  std::vector<int64_t> symbol_values_;
  int next_ = 0;
};

}  // namespace tenon::pruning
