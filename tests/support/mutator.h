#pragma once

#include <algorithm>

#include "ir/builder.h"
#include "support/dice.h"

namespace tenon::testing {

/// Changes one node of a graph, or what it reads. That keeps every value's shape and type, but may break a primitive's
/// rules.
class Mutator {
 public:
  Mutator(Graph& graph, Dice& dice) : graph_(graph), dice_(dice), place_(dice.below(std::ssize(graph.nodes))) {}

  void change() {
    using Self = Mutator;
    (this->*dice_.pick({&Self::show_result, &Self::insert_node, &Self::insert_node, &Self::read_another,
                        &Self::open_constant, &Self::change_constant, &Self::change_op, &Self::change_op,
                        &Self::change_op, &Self::change_op}))();
  }

 private:
  Node& node() { return graph_.nodes[place_]; }
  template <class T>
  T& any_of(std::vector<T>& items) {
    return items[dice_.below(std::ssize(items))];
  }
  int any_axis() { return dice_.below(std::max(1, graph_[node().output()].rank())); }

  /// Models only cast to 8-bit floats, so passes need not keep a rounding to them that no cast states.
  bool computes_in(ValueId id) const { return graph_[id].dtype != DType::kF8E4M3; }

  void show_result() { graph_.outputs.push_back({format("shown{}", graph_.outputs.size()), node().output()}); }

  /// A value like `x` that is made before the node, which may be `x`.
  ValueId another_like(ValueId x) {
    std::vector<ValueId> found = {x};
    for (const Node& earlier : std::span(graph_.nodes).first(place_ + 1))
      for (const ValueId id : earlier.inputs)
        if (id != x && graph_[id].shape == graph_[x].shape && graph_[id].dtype == graph_[x].dtype) found.push_back(id);
    return any_of(found);
  }

  void read_another() {
    if (node().inputs.empty()) return;
    ValueId &one = any_of(node().inputs), &other = any_of(node().inputs);
    if (&one != &other && graph_[one].shape == graph_[other].shape) return std::swap(one, other);
    one = another_like(one);
  }

  ValueId changed(Builder& b, ValueId x, ValueId other) {
    const Shape shape = graph_[x].shape;
    const int kind = dice_.below(5), axis = dice_.below(std::ssize(shape)), second = dice_.below(std::ssize(shape));
    if (kind == 0) return b.slice(x, axis, shape[axis] - 1, shape[axis], -1);
    if (kind == 1) {
      std::vector<int> perm(shape.size());
      std::iota(perm.begin(), perm.end(), 0);
      if (shape[axis] == shape[second]) std::swap(perm[axis], perm[second]);
      return b.transpose(x, perm);
    }
    if (kind == 2) {
      std::vector<int64_t> sizes;
      for (const Dim& size : shape) sizes.push_back(size.is_constant() && dice_.one_in(2) ? size.constant() : 1);
      other = b.constant(
          convert(convert(random_tensor(DType::kU8, sizes, dice_.seed(), 0, 2), DType::kF32), graph_[x].dtype));
    }
    return b.elementwise({x, other}, [&](auto v) { return apply(any_operation(), v[0], v[1]); });
  }

  /// Between one of the node's inputs and the node, or all its readers from there on.
  void insert_node() {
    if (node().inputs.empty()) return;
    const ValueId x = any_of(node().inputs), other = another_like(x);
    if (graph_[x].rank() == 0 || !computes_in(x)) return;
    std::vector<Node> rest(graph_.nodes.begin() + place_, graph_.nodes.end());
    graph_.nodes.erase(graph_.nodes.begin() + place_, graph_.nodes.end());
    Builder b(graph_);
    const ValueId y = changed(b, x, other);
    for (Node& reader : std::span(rest).first(dice_.one_in(2) ? 1 : rest.size()))
      std::ranges::replace(reader.inputs, x, y);
    graph_.nodes.insert(graph_.nodes.end(), rest.begin(), rest.end());
  }

  void open_constant() {
    if (node().inputs.empty()) return;
    const ValueId id = any_of(node().inputs);
    if (!graph_[id].constant || !is_float(graph_[id].dtype)) return;
    graph_[id].constant.reset();
    graph_.inputs.push_back({format("opened{}", id), id});
  }

  void change_constant() {
    if (node().inputs.empty()) return;
    std::optional<Tensor>& tensor = graph_[any_of(node().inputs)].constant;
    if (!tensor || tensor->count() == 0) return;
    std::vector<double> values = to_doubles(*tensor);
    double& value = any_of(values);
    value = value == 0 ? 1 : value * dice_.pick({0, -1, 2});
    tensor = tensor_from_doubles(tensor->dtype(), tensor->shape(), values);
  }

  ScalarOp any_operation() {
    using enum ScalarOp;
    return dice_.pick({kAdd, kAdd, kSubtract, kMultiply, kMin, kMax});
  }

  Expr changed(const Expr& part, const Expr& other) {
    using enum Expr::Kind;
    Expr::Data data = *part;
    if (part.type() == DType::kBool && dice_.one_in(2)) return !part;
    if (other.type() == part.type() && dice_.one_in(2))
      return dice_.one_in(4) ? other : apply(any_operation(), part, other);
    if (data.kind == kIndex) return dice_.one_in(2) ? Expr::index(any_axis()) : part + part.like(dice_.pick({-1, 1}));
    if (data.kind == kConstant && is_float(data.type))
      return part.like(dice_.pick({0.0, 1.0, -data.real, 2 * data.real}));
    if (data.kind == kConstant) return part.like(static_cast<double>(data.integer) + dice_.pick({-1, 1}));
    if (data.operands.size() < 2) return part * part.like(dice_.pick({-1, 2}));
    if (data.kind == kApply && !info_of(data.op).gives_bool && dice_.one_in(2))
      return apply(any_operation(), data.operands[0], data.operands[1]);
    std::swap(data.operands.end()[-1], data.operands.end()[-2]);
    return Expr(std::move(data));
  }

  void change(Map& map) {
    if (!computes_in(node().output())) return;
    std::vector<TapeStep> tape = to_tape(map.expr);
    const Expr other = any_of(tape).expr;
    int before = dice_.below(std::ssize(tape));
    map.expr = rewrite(map.expr, [&](const Expr& part) { return before-- == 0 ? changed(part, other) : part; });
  }
  void change(Window& window) {
    WindowAxis& axis = any_of(window);
    const int64_t shift = dice_.pick({-1, 1});
    if ((axis.pad_before + shift).min() < 0 || (axis.pad_after - shift).min() < 0) return;
    axis.pad_before = axis.pad_before + shift, axis.pad_after = axis.pad_after - shift;
  }
  void change(Conv& conv) { change(conv.window); }
  void change(Pool& pool) {
    change(pool.window);
    pool.reduction = dice_.pick({Reduction::kMax, Reduction::kSum, Reduction::kMean});
  }
  void change(Reduce& reduce) {
    reduce.reduction = dice_.pick({Reduction::kMin, Reduction::kMax, Reduction::kSum, Reduction::kMean});
  }
  void change(Softmax& softmax) { softmax = {any_axis(), dice_.one_in(3)}; }
  void change(Norm& norm) {
    norm = {dice_.one_in(2) ? norm.axes : std::vector{any_axis()}, norm.epsilon, dice_.one_in(2)};
  }
  void change(Transpose& transpose) { std::swap(any_of(transpose.perm), any_of(transpose.perm)); }
  void change(Concat&) { std::swap(any_of(node().inputs), any_of(node().inputs)); }
  void change(Slice& slice) {
    const int axis = any_axis();
    const Dim count = graph_[node().output()].shape[axis];
    Dim& start = slice.starts[axis];
    int64_t& step = slice.steps[axis];
    if (dice_.one_in(3)) {
      start = start + (count - 1) * step, step = -step;
    } else if (step > 0) {
      start = dice_.one_in(2) ? 0 : graph_[node().inputs[0]].shape[axis] - 1 - (count - 1) * step;
    }
  }
  void change(Scatter& scatter) { scatter.reduction = dice_.pick({Reduction::kSum, Reduction::kMax}); }
  void change(auto&) { insert_node(); }
  void change_op() {
    std::visit([&](auto& op) { change(op); }, node().op);
  }

  Graph& graph_;
  Dice& dice_;
  int place_;
};

/// With one to three small changes. Nothing if they break it.
inline std::optional<Graph> mutated(Graph graph, Dice& dice) {
  try {
    for (int64_t left = dice.between(1, 3); left > 0 && !graph.nodes.empty(); --left) Mutator(graph, dice).change();
    verify(graph);
  } catch (const Error&) {
    return std::nullopt;
  }
  return graph;
}

}  // namespace tenon::testing
