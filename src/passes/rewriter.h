#pragma once

#include <functional>

#include "ir/builder.h"

namespace tenon {

/// Copies a graph's nodes in order, and offers each to a rule, which may build something in its place. The nodes that
/// the rule looks at are those from before the rewrite, and stay where they are while it builds.
class Rewriter : public Builder {
 public:
  /// Gives a value with the shape and the elements of the node's output, or nothing, and then what it built is dropped.
  using Rule = std::function<std::optional<ValueId>(Rewriter&, const Node&)>;

  /// Applies the rule, then removes dead code. Returns whether any node was replaced.
  static bool apply(Graph& graph, const Rule& rule);

  const Value& operator[](ValueId id) const { return graph_[id]; }
  Shape shape(ValueId id) const { return graph_[id].shape; }
  DType dtype(ValueId id) const { return graph_[id].dtype; }
  int rank(ValueId id) const { return graph_[id].rank(); }

  /// Null for an input, a constant, and a value that this rewrite has made or replaced.
  const Node* producer(ValueId id) const;
  template <class Primitive>
  const Node* made_by(ValueId id) const {
    const Node* node = producer(id);
    return node != nullptr && node->as<Primitive>() != nullptr ? node : nullptr;
  }
  /// Null unless one node reads the value and it is no output.
  const Node* sole_reader(ValueId id) const;
  std::vector<const Node*> readers(ValueId id) const;
  bool is_output(ValueId id) const { return uses_.is_output[id]; }

  /// What is being built stands for this node too.
  void absorb(const Node& node);
  const std::vector<std::string>& origins() const { return origins_; }
  /// A view node's operation on `x` in place of its input.
  ValueId repeat_view(const Node& view, ValueId x) { return add(view.op, {x}, dtype(x), shape(view.output())); }

 private:
  explicit Rewriter(Graph& graph);
  bool replace(const Node& node, const Rule& rule);

  Graph& graph_;
  Uses uses_;
  std::vector<Node> nodes_;
  std::vector<std::string> origins_;
};

/// Whether the node is a Reshape, a Transpose or a Slice.
bool is_view(const Node& node);
/// Whether a MatMul of floats has constant weights and bias, with one matrix for the whole batch.
bool has_one_fixed_matrix(const Rewriter& r, const Node& matmul);
/// The concatenation of fixed numbers of channels that only this node reads, if that is a 1x1 convolution to floats, of
/// one group, whose other operands are constant.
const Node* concat_before_pointwise(const Rewriter& r, const Node& node);
/// Whether a product with this result never has more rows than a step of decoding does, so that launches are its cost.
bool has_few_rows(const Shape& result);
/// Whether the expression has a part of this kind.
bool mentions(const Expr& expr, Expr::Kind kind);

}  // namespace tenon
