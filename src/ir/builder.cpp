#include "ir/builder.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "base/dim_steps.h"

namespace tenon {
namespace {

void check_axis(const Value& value, int axis) {
  if (axis < 0 || axis >= value.rank())
    fail(ErrorCode::kInvalidArgument, "the shape {} has no axis {}", to_string(value.shape), axis);
}

/// With leading sizes of 1.
Shape raised_to_rank(Shape shape, size_t rank) {
  if (shape.size() < rank) shape.insert(shape.begin(), rank - shape.size(), 1);
  return shape;
}

Shape windowed_shape(Shape shape, const Window& window) {
  if (shape.size() != window.size() + 2)
    fail(ErrorCode::kInvalidArgument, "a window of {} axes needs an input of {} axes, not {}", window.size(),
         window.size() + 2, to_string(shape));
  for (size_t i = 0; i < window.size(); ++i) {
    const WindowAxis& axis = window[i];
    if (std::min({axis.size, axis.stride, axis.dilation}) < 1)
      fail(ErrorCode::kInvalidArgument, "a window's size, stride and dilation must be positive, not {}, {} and {}",
           axis.size, axis.stride, axis.dilation);
    const Dim extent = Dim(axis.size - 1) * axis.dilation + 1;
    shape[i + 2] = max(floor_div(shape[i + 2] + axis.pad_before + axis.pad_after - extent, axis.stride) + 1, 0);
  }
  return shape;
}

std::vector<ValueId> with_bias(ValueId a, ValueId b, std::optional<ValueId> bias) {
  return bias ? std::vector{a, b, *bias} : std::vector{a, b};
}

}  // namespace

Shape broadcast_shapes(const Shape& a, const Shape& b) {
  Shape result = raised_to_rank(a, b.size());
  const Shape other = raised_to_rank(b, a.size());
  for (size_t axis = 0; axis < result.size(); ++axis) {
    if (result[axis] == 1) result[axis] = other[axis];
    if (other[axis] == 1 || other[axis] == result[axis]) continue;
    const bool fixed = result[axis].is_constant() && other[axis].is_constant();
    fail(ErrorCode::kInvalidArgument, "the shapes {} and {} do not broadcast{}", to_string(a), to_string(b),
         fixed ? "" : " for every size that the inputs may have. Give the inputs fixed shapes");
  }
  return result;
}

Dim Builder::symbol(std::string name, int64_t min, int64_t typical, int64_t max) {
  if (min < 0 || min > typical || typical > max)
    fail(ErrorCode::kInvalidArgument, "the size {} needs 0 <= minimum <= typical <= maximum, not {}..{}..{}",
         quote(name), min, typical, max);
  graph_.symbols.push_back({static_cast<int>(graph_.symbols.size()), std::move(name), min, typical, max});
  return Dim(graph_.symbols.back());
}

ValueId Builder::input(const std::string& name, DType dtype, Shape shape) {
  const auto is_valid = [](const Dim& dim) { return as_stepped(dim) || (dim.is_constant() && dim.constant() >= 0); };
  if (std::ssize(shape) > kMaxRank || !std::all_of(shape.begin(), shape.end(), is_valid))
    fail(ErrorCode::kInvalidArgument, "the input {} needs at most {} sizes, each a count or a symbol, not {}",
         quote(name), kMaxRank, to_string(shape));
  element_count(typical(shape));
  graph_.inputs.push_back({name, graph_.add_value(dtype, std::move(shape), name)});
  return graph_.inputs.back().value;
}

void Builder::output(std::string name, ValueId value) { graph_.outputs.push_back({std::move(name), value}); }

ValueId Builder::add(Op op, std::vector<ValueId> inputs, DType dtype, Shape shape) {
  const ValueId output = graph_.add_value(dtype, std::move(shape));
  Node node{std::move(op), std::move(inputs), {output}, origins_};
  check_node(graph_, node);
  graph_.nodes.push_back(std::move(node));
  return output;
}

ValueId Builder::elementwise(std::vector<ValueId> inputs, const Formula& formula) {
  Shape shape;
  std::vector<Expr> operands;
  for (const ValueId id : inputs) {
    shape = broadcast_shapes(shape, graph_[id].shape);
    operands.push_back(Expr::input(static_cast<int>(operands.size()), graph_[id].dtype));
  }
  const Expr expr = formula(operands);
  const auto model = std::find_if(inputs.begin(), inputs.end(),
                                  [&](ValueId id) { return computed_type(graph_[id].dtype) == expr.type(); });
  const DType dtype = model != inputs.end() ? graph_[*model].dtype : expr.type();
  for (ValueId& id : inputs) id = reshape(id, raised_to_rank(graph_[id].shape, shape.size()));
  return add(Map{expr}, std::move(inputs), dtype, std::move(shape));
}

ValueId Builder::cast(ValueId x, DType dtype) {
  if (graph_[x].dtype == dtype) return x;
  return add(Map{tenon::cast(Expr::input(0, graph_[x].dtype), dtype)}, {x}, dtype, graph_[x].shape);
}

ValueId Builder::broadcast_to(ValueId x, const Shape& shape) {
  Shape target = shape;  // `shape` may be a value's, and those move as values are added.
  x = reshape(x, raised_to_rank(graph_[x].shape, target.size()));
  if (graph_[x].shape == target) return x;
  return add(Map{Expr::input(0, graph_[x].dtype)}, {x}, graph_[x].dtype, std::move(target));
}

ValueId Builder::reshape(ValueId x, Shape shape) {
  return graph_[x].shape == shape ? x : add(Reshape{}, {x}, graph_[x].dtype, std::move(shape));
}

ValueId Builder::transpose(ValueId x, std::vector<int> perm) {
  Shape shape;
  bool is_identity = std::ssize(perm) == graph_[x].rank();
  for (const int axis : perm) {
    check_axis(graph_[x], axis);
    is_identity = is_identity && axis == std::ssize(shape);
    shape.push_back(graph_[x].shape[axis]);
  }
  return is_identity ? x : add(Transpose{std::move(perm)}, {x}, graph_[x].dtype, std::move(shape));
}

ValueId Builder::slice(ValueId x, int axis, const Dim& start, const Dim& count, int64_t step) {
  check_axis(graph_[x], axis);
  Shape shape = graph_[x].shape;
  if (start == 0 && step == 1 && count == shape[axis]) return x;
  Slice slice{std::vector<Dim>(shape.size()), std::vector<int64_t>(shape.size(), 1)};
  slice.starts[axis] = start;
  slice.steps[axis] = step;
  shape[axis] = count;
  return add(std::move(slice), {x}, graph_[x].dtype, std::move(shape));
}

ValueId Builder::concat(std::vector<ValueId> parts, int axis) {
  if (parts.empty()) fail(ErrorCode::kInvalidArgument, "concat needs an input");
  Dim total;
  for (const ValueId id : parts) {
    check_axis(graph_[id], axis);
    total = total + graph_[id].shape[axis];
  }
  if (parts.size() == 1) return parts.front();
  Shape shape = graph_[parts.front()].shape;
  shape[axis] = total;
  const DType dtype = graph_[parts.front()].dtype;
  return add(Concat{axis}, std::move(parts), dtype, std::move(shape));
}

ValueId Builder::reduce(ValueId x, Reduction reduction, std::vector<int> axes) {
  std::sort(axes.begin(), axes.end());
  Shape shape = graph_[x].shape;
  for (const int axis : axes) {
    check_axis(graph_[x], axis);
    shape[axis] = 1;
  }
  return add(Reduce{reduction, std::move(axes)}, {x}, graph_[x].dtype, std::move(shape));
}

ValueId Builder::pool(ValueId x, Pool pool) {
  Shape shape = windowed_shape(graph_[x].shape, pool.window);
  return add(std::move(pool), {x}, graph_[x].dtype, std::move(shape));
}

ValueId Builder::conv(ValueId x, ValueId weights, std::optional<ValueId> bias, Conv conv) {
  Shape shape = windowed_shape(graph_[x].shape, conv.window);
  check_axis(graph_[weights], 0);
  shape[1] = graph_[weights].shape[0];
  return add(std::move(conv), with_bias(x, weights, bias), graph_[x].dtype, std::move(shape));
}

ValueId Builder::matmul(ValueId a, ValueId b, std::optional<ValueId> bias) {
  Shape left = graph_[a].shape, right = graph_[b].shape;
  if (left.empty() || right.empty())
    fail(ErrorCode::kInvalidArgument, "matmul needs operands with at least one axis, not {} and {}", to_string(left),
         to_string(right));
  const bool left_is_vector = left.size() == 1, right_is_vector = right.size() == 1;
  if (right_is_vector) right.emplace_back(1);
  left = raised_to_rank(std::move(left), right.size());
  right = raised_to_rank(std::move(right), left.size());

  const Shape batch = broadcast_shapes(Shape(left.begin(), left.end() - 2), Shape(right.begin(), right.end() - 2));
  Shape full = batch, result = batch;
  full.push_back(left[batch.size()]);
  full.push_back(right.back());
  if (!left_is_vector) result.push_back(left[batch.size()]);
  if (!right_is_vector) result.push_back(right.back());

  a = reshape(a, std::move(left));
  b = reshape(b, std::move(right));
  return reshape(add(MatMul{}, with_bias(a, b, bias), graph_[a].dtype, std::move(full)), std::move(result));
}

ValueId Builder::scan(ValueId x, Scan scan) { return add(scan, {x}, graph_[x].dtype, graph_[x].shape); }

ValueId Builder::sort(ValueId x, Sort sort, const Dim& count) {
  check_axis(graph_[x], sort.axis);
  Shape shape = graph_[x].shape;
  shape[sort.axis] = count;
  return add(sort, {x}, DType::kI64, std::move(shape));
}

ValueId Builder::scatter(ValueId data, ValueId indices, ValueId updates, Scatter scatter) {
  return add(scatter, {data, indices, updates}, graph_[data].dtype, graph_[data].shape);
}

ValueId Builder::take_along(ValueId x, ValueId positions, int axis) {
  check_axis(graph_[x], axis);
  const Expr place = tenon::cast(Expr::input(1, graph_[positions].dtype), DType::kI64);
  std::vector<Expr> position;
  position.reserve(graph_[x].rank());
  for (int i = 0; i < graph_[x].rank(); ++i) position.push_back(i == axis ? place : Expr::index(i));
  return add(Map{Expr::fetch(0, graph_[x].dtype, position)}, {x, positions}, graph_[x].dtype, graph_[positions].shape);
}

ValueId Builder::softmax(ValueId x, int axis, bool log) {
  return add(Softmax{axis, log}, {x}, graph_[x].dtype, graph_[x].shape);
}

ValueId Builder::norm(ValueId x, Norm norm) { return add(std::move(norm), {x}, graph_[x].dtype, graph_[x].shape); }

ValueId Builder::attention(ValueId q, ValueId k, ValueId v, std::optional<ValueId> mask, Attention attention) {
  check_axis(graph_[q], 3);
  check_axis(graph_[v], 3);
  Shape shape = graph_[q].shape;
  shape[3] = graph_[v].shape[3];
  return add(attention, mask ? std::vector{q, k, v, *mask} : std::vector{q, k, v}, graph_[q].dtype, std::move(shape));
}

}  // namespace tenon
