#pragma once

#include <unordered_map>

#include "onnx/folding.h"
#include "onnx/lowering.h"

namespace tenon::onnx {

/// The names that a graph, a subgraph or one call of a function can see.
struct Scope {
  const Body& graph;
  Scope* parent = nullptr;  ///< Null for the model's graph and for functions, which see nothing around them.
  int64_t opset = 0;
  std::string prefix;    ///< The calling nodes' names, put before a node's own.
  Attributes arguments;  ///< A function's.
  std::unordered_map<std::string, Operand> values;

  /// With references to the function's arguments replaced, or dropped where there is no such argument.
  Attributes resolve(const Attributes& attributes) const;
};

/// A batch that the model fixes at 1 and the user widens. A first import, with a symbol for the batch, finds the
/// reshapes that spell out the 1; the real one, where the batch may be a number like any other, repeats its choices.
struct WidenedBatch {
  Dim size;
  bool is_first_import = true;
  std::set<int64_t> reshapes;  ///< Counted in the order that nodes are lowered.
};

/// Walks a model's graphs and functions, lowering node after node into `graph`.
class Importer {
 public:
  Importer(const Model& model, Graph& graph, WidenedBatch* batch)
      : model_(model), graph_(graph), folder_(graph), batch_(batch) {}

  /// The outputs of the scope's graph, whose inputs must be in the scope already.
  std::vector<Operand> lower_graph(Scope& scope);

  /// Throws if this many more steps would make the model too large.
  void count_steps(int64_t count);

  Graph& graph() { return graph_; }
  Folder& folder() { return folder_; }
  /// How many bodies of host steps lie around the node being lowered.
  int& open_bodies() { return open_bodies_; }
  /// Of the loops among them.
  std::vector<Dim>& iterations() { return iterations_; }
  /// By origin, how often each random node has been lowered.
  std::map<std::string, uint64_t>& draws() { return draws_; }
  std::optional<Dim> widened_batch(ValueId x);
  /// Adds one of the model's tensors to the graph.
  Operand add_constant(const Constant& constant, const std::string& name);

 private:
  Operand look_up(Scope& scope, const std::string& name);
  void lower_node(Scope& scope, const Node& node);
  std::vector<Operand> call(const Function& function, const Scope& caller, const Node& node,
                            const std::vector<Operand>& inputs);
  /// The call as a graph of its own, whose inputs stand for `inputs`.
  Graph compose(const Function& function, const Scope& caller, const Node& node, std::span<const ValueId> inputs);

  const Model& model_;
  Graph& graph_;
  Folder folder_;
  WidenedBatch* batch_;
  std::map<std::string, uint64_t> draws_;
  std::vector<Dim> iterations_;
  int depth_ = 0;
  int open_bodies_ = 0;
  int64_t steps_ = 0;
  int64_t nodes_lowered_ = 0;
};

}  // namespace tenon::onnx
