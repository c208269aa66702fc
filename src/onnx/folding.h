#pragma once

#include <optional>
#include <set>
#include <vector>

#include "cpu/folding.h"
#include "onnx/symbolic.h"

namespace tenon::onnx {

/// Works out, while a graph is being built, the values that do not have to wait for a run. Small tensors fold as they
/// appear, so that shape arithmetic leaves no nodes behind; large ones only when asked for.
class Folder {
 public:
  explicit Folder(Graph& graph) : graph_(graph) {}

  /// Lets questions about `input` be answered from `value`. Nothing computed from it is ever folded into the graph.
  void assume(ValueId input, const Tensor& value);
  /// The inputs whose assumed values some answer rests on.
  const std::set<ValueId>& assumptions_used() const { return assumptions_used_; }

  /// Marks a value that no node gives as one that only the run knows.
  void leave_to_run(ValueId value);
  /// Takes the last nodes out of the graph.
  void drop_nodes_from(size_t first);
  /// Null if no node gives the value.
  const tenon::Node* producer(ValueId value);

  /// Folds what it can of the nodes added since the last call.
  void catch_up();
  /// Whether `value` is the same in every run.
  bool is_constant(ValueId value);
  /// Whether it needs more than constants, sizes and assumptions.
  bool waits_for_data(ValueId value);
  std::optional<Tensor> tensor(ValueId value);
  /// The elements of a tensor of whole numbers, which may depend on symbols.
  std::optional<Shape> dims(ValueId value);
  /// As `dims`, but resting on no assumption.
  std::optional<Shape> settled_dims(ValueId value);
  /// The graph's inputs that `value` is computed from.
  std::vector<std::string> inputs_behind(ValueId value);

  /// Drops the nodes that were folded or that no output depends on. Ends this object's use.
  void finish();

 private:
  /// The least that a value has to wait for. A node's is the greatest of its inputs'.
  enum class Source : uint8_t { kConstants, kSymbols, kAssumptions, kRun };

  struct Knowledge {
    Source source = Source::kConstants;
    int producer = -1;
    bool evaluated = false;
    std::optional<Tensor> tensor;
    std::optional<SymbolicTensor> elements;
  };

  void classify(int node_index);
  void evaluate(ValueId value);
  void evaluate_node(tenon::Node& node);
  std::optional<SymbolicTensor> elements_of(ValueId value) const;
  const std::optional<Tensor>& tensor_of(ValueId value) const;
  bool is_small(ValueId value) const;

  Graph& graph_;
  std::vector<Knowledge> known_;
  size_t inputs_seen_ = 0;
  size_t nodes_seen_ = 0;
  cpu::FoldingBudget budget_;
  int64_t grown_elements_ = 0;  ///< By how much the results so far exceed their inputs.

  std::set<ValueId> assumptions_used_;
};

}  // namespace tenon::onnx
