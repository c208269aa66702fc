// A top-k, an argmax, a suppression or a threshold turns the least rounding into another result altogether. So the
// check judges the floats that go into such a decision, and gives both sides the reference's decision to go on with.
#pragma once

#include "ir/graph.h"

namespace tenon {

class Decisions {
 public:
  explicit Decisions(const Graph& imported);

  /// Whether the graph's own outputs can be judged as they are.
  bool empty() const { return made_.empty() && !has_hidden_; }
  /// The graph, with outputs for the decisions and for what goes into them.
  const Graph& exposed() const { return exposed_; }
  /// That graph, going on from the decisions in its `reference` outputs.
  Graph pinned(const TensorMap& reference) const;
  /// Those of its outputs that are to be compared.
  TensorMap judged(const TensorMap& reference) const;

 private:
  Graph exposed_;
  std::vector<NamedValue> made_;
  std::vector<std::string> judged_;
  bool has_hidden_ = false;  ///< A branch or a loop makes some, so nothing after it is judged.
};

}  // namespace tenon
