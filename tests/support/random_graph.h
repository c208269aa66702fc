// Seeded graphs over all the primitives, for comparing two ways of running a graph.
//
// They are well conditioned: floats stay within about [-4, 4], and the only steps that jump (comparisons, rounding,
// positions to fetch from) act on values that every backend holds exactly. Two correct runs therefore differ by
// rounding alone, and by little in absolute terms, though an output with few elements may be close to zero.
#pragma once

#include <algorithm>
#include <cmath>

#include "base/arithmetic.h"
#include "ir/builder.h"
#include "support/dice.h"

namespace tenon::testing {

class RandomGraphWriter {
 public:
  explicit RandomGraphWriter(uint64_t seed) : dice_(seed) {}

  Graph write() && {
    dtype_ = dice_.one_in(6) ? DType::kF16 : DType::kF32;
    values_.push_back(builder_.input("x", dtype_, input_shape()));
    using Self = RandomGraphWriter;
    for (int64_t steps = dice_.between(3, 10); steps > 0;) {
      const auto step =
          dice_.pick({&Self::activation,  &Self::activation, &Self::combination, &Self::combination, &Self::affine,
                      &Self::by_position, &Self::padding,    &Self::reshape,     &Self::transpose,   &Self::slice,
                      &Self::concat,      &Self::reduce,     &Self::pool,        &Self::conv,        &Self::conv,
                      &Self::conv,        &Self::matmul,     &Self::matmul,      &Self::softmax,     &Self::scan,
                      &Self::sort,        &Self::scatter});
      const std::optional<ValueId> result = (this->*step)(dice_.one_in(5) ? any_value() : values_.back());
      if (!result || product(graph_[*result].shape).max() > kMostElements) continue;
      values_.push_back(*result);
      --steps;
    }
    builder_.output("y", values_.back());
    if (dice_.one_in(2)) builder_.output("z", any_value());
    drop_unused_nodes();
    return std::move(graph_);
  }

 private:
  using Result = std::optional<ValueId>;
  using Operands = std::span<const Expr>;
  static constexpr int64_t kMostElements = 60000;

  int64_t awkward_size() { return dice_.pick({1, 2, 3, 4, 5, 7, 8, 9, 13, 16, 17}); }
  int64_t channel_count() { return dice_.pick({1, 3, 4, 8, 12, 16, 24, 31, 32, 33, 64, 72}); }
  ValueId any_value() { return values_[dice_.below(std::ssize(values_))]; }
  Shape shape_of(ValueId x) const { return graph_[x].shape; }

  Shape input_shape() {
    Shape shape(dice_.pick({2, 3, 4, 4, 4, 4, 5}));
    do {
      for (Dim& dim : shape) dim = awkward_size();
      shape[0] = dice_.between(1, 3);
      shape[1] = channel_count();
    } while (product(shape).constant() > kMostElements / 16);
    if (dice_.one_in(3)) shape[0] = builder_.symbol("n", 1, 2, 5);
    if (shape.size() > 2 && dice_.one_in(6))
      shape[2] = builder_.symbol("h", shape[2].constant(), shape[2].constant() + 1, shape[2].constant() + 2);
    return shape;
  }

  ValueId constant(std::vector<int64_t> shape, double low = -1, double high = 1) {
    return builder_.constant(random_tensor(dtype_, std::move(shape), dice_.seed(), low, high));
  }

  /// Scaled so that a sum of `depth` products stays about as large as one input.
  ValueId weights(std::vector<int64_t> shape, int64_t depth) {
    const double bound = 1.5 / std::sqrt(static_cast<double>(depth));
    return constant(std::move(shape), -bound, bound);
  }

  Result bias(int64_t count) { return dice_.one_in(2) ? Result(constant({count})) : std::nullopt; }

  /// A new input of x's shape but for some sizes of 1.
  ValueId input_beside(ValueId x, DType dtype) {
    Shape shape = shape_of(x);
    for (Dim& dim : shape)
      if (!(dim.is_constant() || dim.symbol()) || dice_.one_in(4)) dim = 1;
    return builder_.input("x" + std::to_string(graph_.inputs.size()), dtype, shape);
  }

  Result activation(ValueId x) {
    const int choice = dice_.below(6);
    if (choice == 0) {
      const ValueId gate = builder_.elementwise({x}, [](Operands a) { return apply(ScalarOp::kSigmoid, a[0]); });
      return builder_.elementwise({x, gate}, [](Operands a) { return a[0] * a[1]; });
    }
    return builder_.elementwise({x}, [&](Operands operands) {
      const Expr& a = operands[0];
      if (choice == 1) return max(a, a.like(0));
      if (choice == 2) return min(max(a, a.like(-0.5)), a.like(0.75));
      if (choice == 3) return select(a < a.like(0), a * a.like(0.125), a);
      if (choice == 4) return apply(ScalarOp::kLog1p, a * a) - a.like(0.25);
      return apply(dice_.pick({ScalarOp::kTanh, ScalarOp::kErf, ScalarOp::kSin, ScalarOp::kAbs, ScalarOp::kNegate}), a);
    });
  }

  Result combination(ValueId x) {
    ValueId other = any_value();
    if (shape_of(other) != shape_of(x)) other = dice_.one_in(4) ? constant({}) : input_beside(x, dtype_);
    if (dice_.one_in(5)) other = builder_.broadcast_to(other, shape_of(x));
    if (dice_.one_in(6))
      return builder_.elementwise({input_beside(x, DType::kBool), x, other},
                                  [](Operands a) { return select(a[0], a[1], a[2]); });
    return builder_.elementwise({x, other}, [&](Operands a) {
      if (dice_.one_in(4)) return a[0] * apply(ScalarOp::kTanh, a[1]);
      return apply(dice_.pick({ScalarOp::kAdd, ScalarOp::kAdd, ScalarOp::kSubtract, ScalarOp::kMax}), a[0], a[1]);
    });
  }

  ValueId affine_along(ValueId x, int axis) {
    std::vector<int64_t> shape(graph_[x].rank() - axis, 1);
    if (graph_[x].shape[axis].is_constant()) shape[0] = graph_[x].shape[axis].constant();
    x = builder_.elementwise({x, constant(shape, 0.75, 1.5)}, [](Operands a) { return a[0] / a[1]; });
    return builder_.elementwise({constant(shape), x}, [](Operands a) { return a[0] - a[1]; });
  }

  Result affine(ValueId x) { return affine_along(x, dice_.below(graph_[x].rank())); }

  static std::vector<Expr> own_position(int rank) {
    std::vector<Expr> position;
    position.reserve(rank);
    for (int axis = 0; axis < rank; ++axis) position.push_back(Expr::index(axis));
    return position;
  }

  /// Gathers along one axis at positions from integer arithmetic, some of them outside the tensor.
  Result by_position(ValueId x) {
    const int axis = dice_.below(graph_[x].rank());
    const ValueId jumps = input_beside(x, DType::kI32);
    std::vector<Expr> position = own_position(graph_[x].rank());
    const Expr wrapped = apply(ScalarOp::kModulo, position[axis] * Expr::integer(3), Expr::size(shape_of(x)[axis] + 1));
    position[axis] = wrapped + cast(Expr::input(1, DType::kI32), DType::kI64);
    return builder_.add(Map{Expr::fetch(0, dtype_, position)}, {x, jumps}, dtype_, shape_of(x));
  }

  Result padding(ValueId x) {
    Shape shape = shape_of(x);
    std::vector<Expr> position = own_position(graph_[x].rank());
    const int axis = graph_[x].rank() - 1;
    const int64_t before = dice_.between(0, 2);
    const Expr at = position[axis] = position[axis] - Expr::integer(before);
    const Expr inside = (Expr::integer(0) <= at) & (at < Expr::size(shape[axis]));
    shape[axis] = shape[axis] + before + dice_.between(0, 2);
    const Expr element = Expr::fetch(0, dtype_, position);
    return builder_.add(Map{select(inside, element, element.like(dice_.pick({0.0, 0.0, 0.5})))}, {x}, dtype_, shape);
  }

  Result reshape(ValueId x) {
    Shape shape = shape_of(x);
    const int axis = dice_.below(graph_[x].rank());
    if (shape.size() > 2 && axis > 0 && dice_.one_in(2)) {
      shape[axis - 1] = shape[axis - 1] * shape[axis];
      shape.erase(shape.begin() + axis);
    } else if (shape.size() < 5) {
      const int64_t factor = shape[axis].is_multiple_of(2) ? 2 : shape[axis].is_multiple_of(3) ? 3 : 1;
      shape[axis] = floor_div(shape[axis], factor);
      shape.insert(shape.begin() + axis + dice_.below(2), factor);
    }
    return builder_.reshape(x, shape);
  }

  Result transpose(ValueId x) { return builder_.transpose(x, dice_.permutation(graph_[x].rank())); }

  Result slice(ValueId x) {
    const int axis = dice_.below(graph_[x].rank());
    const Dim size = shape_of(x)[axis];
    const int64_t skipped = dice_.between(0, std::max<int64_t>(size.min(), 1) / 2),
                  step = dice_.pick({1, 1, 2, -1, -3});
    return builder_.slice(x, axis, step > 0 ? skipped : size - 1 - skipped, ceil_div(size - skipped, std::abs(step)),
                          step);
  }

  Result concat(ValueId x) {
    const int axis = dice_.below(graph_[x].rank());
    std::vector<ValueId> parts = {*activation(x), x};
    if (Shape shape = shape_of(x); is_constant(shape) && dice_.one_in(2)) {
      shape[axis] = dice_.between(0, 3);
      parts.insert(parts.begin() + dice_.below(3), constant(typical(shape)));
    }
    return builder_.concat(parts, axis);
  }

  Result reduce(ValueId x) {
    std::vector<int> axes = dice_.permutation(graph_[x].rank());
    axes.resize(dice_.between(1, std::min(2, graph_[x].rank() - 1)));
    Dim length = 1;
    for (const int axis : axes) length = length * shape_of(x)[axis];
    const Reduction reduction = length.max() <= 3 ? dice_.pick({Reduction::kSum, Reduction::kProduct})
                                                  : dice_.pick({Reduction::kMean, Reduction::kMin, Reduction::kMax});
    const ValueId y = builder_.reduce(x, reduction, axes);
    return dice_.one_in(2) ? builder_.elementwise({x, y}, [](Operands a) { return a[0] - a[1]; }) : y;
  }

  /// At least one window fits, and without dilation each has a tap inside the input.
  Window window_over(ValueId x, bool dilate) {
    Window window;
    const bool pointwise = dilate && dice_.one_in(3);
    for (int axis = 2; axis < graph_[x].rank(); ++axis) {
      WindowAxis along;
      do {
        along.size = pointwise ? 1 : dice_.pick({1, 2, 3, 3, 3, 5});
        along.stride = dice_.pick({1, 1, 1, 2, 2, 3});
        along.dilation = dilate ? dice_.pick({1, 1, 1, 2}) : 1;
        along.pad_before = dice_.between(0, along.size / 2);
        along.pad_after = dice_.between(0, along.size / 2);
      } while ((shape_of(x)[axis] + along.pad_before + along.pad_after).min() <= (along.size - 1) * along.dilation &&
               along.size > 1);
      window.push_back(along);
    }
    return window;
  }

  Result pool(ValueId x) {
    if (graph_[x].rank() < 3) return std::nullopt;
    Pool pool{dice_.pick({Reduction::kMax, Reduction::kMean}), window_over(x, false), dice_.one_in(2)};
    int64_t taps = 1;
    for (const WindowAxis& axis : pool.window) taps *= axis.size;
    if (taps <= 3 && dice_.one_in(2)) pool.reduction = Reduction::kSum;
    return builder_.pool(x, pool);
  }

  Result conv(ValueId x) {
    if (graph_[x].rank() < 3 || !graph_[x].shape[1].is_constant()) return std::nullopt;
    const int64_t channels = graph_[x].shape[1].constant();
    const int64_t groups = dice_.one_in(5) ? channels : channels % 2 == 0 && dice_.one_in(5) ? 2 : 1;
    const int64_t filters =
        groups == 1 ? channel_count() : groups * (groups == 2 ? awkward_size() : dice_.between(1, 2));
    const Conv conv{window_over(x, true), groups};
    std::vector<int64_t> shape = {filters, channels / groups};
    for (const WindowAxis& axis : conv.window) shape.push_back(axis.size);
    if (element_count(shape) > kMostElements) return std::nullopt;
    const ValueId w = weights(shape, element_count(shape) / filters);
    const ValueId y = builder_.conv(x, w, bias(filters), conv);
    return dice_.one_in(3) ? affine_along(y, 1) : y;
  }

  Result matmul(ValueId x) {
    const int rank = graph_[x].rank();
    const Dim depth = graph_[x].shape.back();
    if (!depth.is_constant() || dice_.one_in(4)) {
      std::vector<int> perm(rank);
      for (int axis = 0; axis < rank; ++axis) perm[axis] = axis;
      std::swap(perm[rank - 2], perm[rank - 1]);
      const ValueId shares = builder_.softmax(x, rank - 1);
      return builder_.matmul(shares, builder_.transpose(x, perm));
    }
    const int64_t columns = channel_count();
    std::vector<int64_t> shape = {depth.constant(), columns};
    if (rank > 2 && graph_[x].shape[rank - 3].is_constant() && dice_.one_in(4))
      shape.insert(shape.begin(), graph_[x].shape[rank - 3].constant());
    if (element_count(shape) > kMostElements) return std::nullopt;
    const ValueId w = weights(shape, depth.constant());
    const ValueId y = builder_.matmul(x, w, bias(columns));
    return dice_.one_in(3) ? affine_along(y, rank - 1) : y;
  }

  Result softmax(ValueId x) {
    const int axis = dice_.below(graph_[x].rank());
    return builder_.softmax(x, axis, dice_.one_in(3));
  }

  Result scan(ValueId x) {
    const int axis = dice_.below(graph_[x].rank());
    const Expr length = cast(Expr::size(shape_of(x)[axis]), DType::kF32);
    const ValueId shares = builder_.elementwise({x}, [&](Operands a) { return a[0] / length; });
    return builder_.scan(shares, {axis, Reduction::kSum, dice_.one_in(2), dice_.one_in(2)});
  }

  /// Orders x by integers, many of them equal.
  Result sort(ValueId x) {
    const int axis = dice_.below(graph_[x].rank());
    const ValueId keys = builder_.broadcast_to(input_beside(x, DType::kI32), shape_of(x));
    const Dim length = shape_of(x)[axis], count = dice_.one_in(2) ? length : Dim(dice_.between(1, length.min()));
    return builder_.take_along(x, builder_.sort(keys, {axis, dice_.one_in(2)}, count), axis);
  }

  Result scatter(ValueId x) {
    const int axis = dice_.below(graph_[x].rank());
    Scatter scatter = {axis};
    if (dice_.one_in(2))
      scatter.reduction =
          shape_of(x)[axis].max() <= 3 ? Reduction::kSum : dice_.pick({Reduction::kMin, Reduction::kMax});
    const ValueId indices = input_beside(x, DType::kI32);
    return builder_.scatter(x, indices, *activation(x), scatter);
  }

  /// Steps that came out too large were abandoned, and must not run.
  void drop_unused_nodes() {
    std::vector<bool> used(graph_.values.size());
    for (const NamedValue& output : graph_.outputs) used[output.value] = true;
    for (auto node = graph_.nodes.rbegin(); node != graph_.nodes.rend(); ++node)
      for (const ValueId id : node->inputs) used[id] = used[id] || used[node->output()];
    std::erase_if(graph_.nodes, [&](const Node& node) { return !used[node.output()]; });
  }

  Dice dice_;
  Graph graph_;
  Builder builder_{graph_};
  DType dtype_ = DType::kF32;
  std::vector<ValueId> values_;  ///< Of the type `dtype_`, with at least two axes, and never empty.
};

/// One graph in six is float16 throughout, and the rest float32. Some have symbols, and bool or int32 inputs.
inline Graph random_graph(uint64_t seed) { return RandomGraphWriter(seed).write(); }

/// For any graph: symbols anywhere in their ranges, floats in [-1, 1) and integers in [-2, 2].
inline TensorMap random_inputs(const Graph& graph, uint64_t seed) {
  Dice dice(seed);
  std::vector<int64_t> symbol_values;
  symbol_values.reserve(graph.symbols.size());
  for (const Symbol& symbol : graph.symbols) symbol_values.push_back(dice.between(symbol.min, symbol.max));
  TensorMap inputs;
  for (const auto& [name, id] : graph.inputs) {
    const double bound = is_float(graph[id].dtype) ? 1 : 2;
    inputs[name] = random_tensor(graph[id].dtype, evaluate(graph[id].shape, symbol_values), dice.seed(), -bound, bound);
  }
  return inputs;
}

/// The root mean square of the differences, over that of `expected` or over 1, whichever is larger: the measure that
/// suits these graphs, where `relative_error` would blame rounding for an output that cancels to nearly zero.
inline double scaled_error(const Tensor& actual, const Tensor& expected) {
  if (actual.dtype() != expected.dtype() || actual.shape() != expected.shape()) return INFINITY;
  const std::vector<double> got = to_doubles(actual), wanted = to_doubles(expected);
  double difference = 0, norm = 0;
  for (size_t i = 0; i < got.size(); ++i) {
    difference += (got[i] - wanted[i]) * (got[i] - wanted[i]);
    norm += wanted[i] * wanted[i];
  }
  if (!std::isfinite(difference)) return INFINITY;
  return std::sqrt(difference / std::max({norm, static_cast<double>(got.size()), 1.0}));
}

}  // namespace tenon::testing
