#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/signature.h"
#include "base/tensor.h"
#include "ir/ops.h"

namespace tenon {

/// The most axes that a tensor may have.
constexpr int kMaxRank = 12;

/// An index into `Graph::values`.
using ValueId = int;

struct Value {
  DType dtype = DType::kF32;
  Shape shape;
  std::string name;                ///< The model's name for it, if it has one. Not unique.
  std::optional<Tensor> constant;  ///< Never written to: tensors are shared between graphs and with mapped files.

  int rank() const { return static_cast<int>(shape.size()); }
};

struct Node {
  Op op;
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
  std::vector<std::string> origins;  ///< The model's nodes that this one stands for.

  ValueId output() const { return outputs.front(); }
  // The inputs that ops.h calls so, if the primitive takes one and this node has it.
  std::optional<ValueId> bias() const;
  std::optional<ValueId> scale() const;
  std::optional<ValueId> mask() const;
  std::optional<ValueId> spans() const;
  bool is_scaled_product() const { return (as<Conv>() != nullptr || as<MatMul>() != nullptr) && scale(); }
  template <class T>
  const T* as() const {
    return std::get_if<T>(&op);
  }
  template <class T>
  T* as() {
    return std::get_if<T>(&op);
  }
};

struct NamedValue {
  std::string name;
  ValueId value = 0;
};

/// A value is an input, a constant, or the output of one node; nodes are in an order of execution. Values that nothing
/// mentions are allowed. An output may be an input or a constant, and two outputs may be one value.
struct Graph {
  std::vector<Symbol> symbols;
  std::vector<Value> values;
  std::vector<Node> nodes;
  std::vector<NamedValue> inputs;
  std::vector<NamedValue> outputs;

  Value& operator[](ValueId id) { return values[id]; }
  const Value& operator[](ValueId id) const { return values[id]; }
  /// These invalidate references into `values`.
  ValueId add_value(DType dtype, Shape shape, std::string name = {});
  ValueId add_constant(Tensor tensor, std::string name = {});
};

Signature signature_of(const Graph& graph);

/// Who writes and who reads each value, at the moment it was made. Indexed by ValueId.
struct Uses {
  explicit Uses(const Graph& graph);

  std::vector<int> producer;                ///< A node's index, or -1.
  std::vector<std::vector<int>> consumers;  ///< Ascending, each node once.
  std::vector<bool> is_output;

  /// The one node that reads `value`, if there is just one and the value is no output of the graph.
  std::optional<int> sole_consumer(ValueId value) const;
};

/// Throws kInvalidArgument, saying what was expected and what came, if the node breaks its primitive's rules.
void check_node(const Graph& graph, const Node& node);
/// Throws kInternal unless the graph keeps every rule in this file and in ops.h.
void verify(const Graph& graph);
/// One line per node.
std::string to_string(const Graph& graph);

}  // namespace tenon
