#pragma once

#include <unordered_map>

#include "onnx/folding.h"
#include "onnx/import.h"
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

/// What an import may leave to the run.
struct SizeRules {
  MaxSizes max_sizes;
  /// No part of the inputs' ranges lets the sizes be proved to agree, so any that can agree are checked.
  bool is_last_resort = false;
};

/// Thrown by a node whose outputs' ranks depend on a condition, to be lowered once for each answer.
struct Undecided : std::exception {
  explicit Undecided(Dim condition) : condition(std::move(condition)) {}
  Dim condition;  ///< 0 or 1.
};

/// Walks a model's graphs and functions, lowering node after node into `graph`.
class Importer {
 public:
  /// The graph has its inputs' symbols. Without `rules`, no size comes from a value, and all are proved to agree.
  Importer(const Model& model, Graph& graph, WidenedBatch* batch, const SizeRules* rules = nullptr)
      : model_(model),
        graph_(graph),
        folder_(graph),
        batch_(batch),
        rules_(rules),
        input_symbols_(static_cast<int>(graph.symbols.size())) {}

  /// The outputs of the scope's graph, whose inputs must be in the scope already.
  std::vector<Operand> lower_graph(Scope& scope);

  /// Lowers the nodes in order, for the sake of the names in `wanted`.
  void lower_nodes(Scope& scope, std::vector<const Node*> nodes, const std::set<std::string>& wanted);
  /// One node, which its errors name. It may throw Undecided.
  void lower_named(Scope& scope, const Node& node);
  Operand look_up(Scope& scope, const std::string& name);

  /// Throws if this many more steps would make the model too large.
  void count_steps(int64_t count);

  Graph& graph() { return graph_; }
  Folder& folder() { return folder_; }
  const SizeRules* size_rules() const { return rules_; }
  bool is_last_resort() const { return rules_ != nullptr && rules_->is_last_resort; }
  /// The symbols from this one on are set during the run.
  int input_symbols() const { return input_symbols_; }
  /// The conditions of the branches around the node being lowered, and their answers there.
  std::vector<std::pair<Dim, bool>>& answers() { return answers_; }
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
  void lower_node(Scope& scope, const Node& node);
  std::vector<Operand> call(const Function& function, const Scope& caller, const Node& node,
                            const std::vector<Operand>& inputs);
  /// The call as a graph of its own, whose inputs stand for `inputs`.
  Graph compose(const Function& function, const Scope& caller, const Node& node, std::span<const ValueId> inputs);

  const Model& model_;
  Graph& graph_;
  Folder folder_;
  WidenedBatch* batch_;
  const SizeRules* rules_;
  int input_symbols_;
  std::vector<std::pair<Dim, bool>> answers_;
  std::map<std::string, uint64_t> draws_;
  std::vector<Dim> iterations_;
  int depth_ = 0;
  int open_bodies_ = 0;
  int64_t steps_ = 0;
  int64_t nodes_lowered_ = 0;
};

}  // namespace tenon::onnx
