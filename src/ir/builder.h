#pragma once

#include <functional>
#include <span>

#include "ir/graph.h"

namespace tenon {

/// Appends nodes to a graph, working out their output shapes. Operands that do not fit throw kInvalidArgument.
class Builder {
 public:
  using Formula = std::function<Expr(std::span<const Expr>)>;

  explicit Builder(Graph& graph) : graph_(graph) {}

  Graph& graph() { return graph_; }
  /// What the nodes added from now on stand for.
  void set_origins(std::vector<std::string> origins) { origins_ = std::move(origins); }

  Dim symbol(std::string name, int64_t min, int64_t typical, int64_t max);
  ValueId input(const std::string& name, DType dtype, Shape shape);
  ValueId constant(Tensor tensor) { return graph_.add_constant(std::move(tensor)); }
  void output(std::string name, ValueId value);

  /// Any primitive with one output, whose type is given.
  ValueId add(Op op, std::vector<ValueId> inputs, DType dtype, Shape shape);

  /// A Map over the inputs, broadcast as NumPy does. `formula` gets one expression per input. The result is stored as
  /// the first input whose computed type is the formula's is, or else in the formula's own type.
  ValueId elementwise(std::vector<ValueId> inputs, const Formula& formula);
  ValueId cast(ValueId x, DType dtype);
  ValueId broadcast_to(ValueId x, const Shape& shape);
  /// These return `x` itself where they would change nothing.
  ValueId reshape(ValueId x, Shape shape);
  ValueId transpose(ValueId x, std::vector<int> perm);
  /// `count` elements along one axis.
  ValueId slice(ValueId x, int axis, const Dim& start, const Dim& count, int64_t step = 1);
  ValueId concat(std::vector<ValueId> parts, int axis);
  /// Keeps the reduced axes, with size 1.
  ValueId reduce(ValueId x, Reduction reduction, std::vector<int> axes);
  /// The output has every window that fits in the padded input.
  ValueId pool(ValueId x, Pool pool);
  ValueId conv(ValueId x, ValueId weights, std::optional<ValueId> bias, Conv conv);
  /// NumPy's matmul: ranks may differ, and may be 1.
  ValueId matmul(ValueId a, ValueId b, std::optional<ValueId> bias = std::nullopt);
  ValueId scan(ValueId x, Scan scan);
  /// The positions of the first `count` elements.
  ValueId sort(ValueId x, Sort sort, const Dim& count);
  ValueId scatter(ValueId data, ValueId indices, ValueId updates, Scatter scatter);
  /// The elements of `x` at `positions` along `axis`, which has x's rank and gives the shape. They are clamped.
  ValueId take_along(ValueId x, ValueId positions, int axis);
  ValueId softmax(ValueId x, int axis, bool log = false);
  ValueId norm(ValueId x, Norm norm);
  ValueId attention(ValueId q, ValueId k, ValueId v, std::optional<ValueId> mask, Attention attention);

 private:
  Graph& graph_;
  std::vector<std::string> origins_;
};

/// NumPy's broadcasting.
Shape broadcast_shapes(const Shape& a, const Shape& b);

}  // namespace tenon
