// Operators that write updates into a copy of a tensor. An index that is out of range fails the run, and a
// constant one is refused here.
#include "onnx/agreement.h"
#include "onnx/data_sizes.h"
#include "onnx/operators/windows.h"

namespace tenon::onnx {
namespace {

ValueId scatter_mean(Lowering& n, ValueId data, ValueId places, ValueId updates, int axis) {
  const DType dtype = n.dtype(data);
  // An integer sum must not wrap on its way.
  const DType wide = is_integer(dtype) && dtype != DType::kU64 ? DType::kI64 : computed_type(dtype);
  const Scatter add = {axis, Reduction::kSum, true};
  const ValueId sums = n.scatter(n.cast(data, wide), places, n.cast(updates, wide), add);
  const ValueId counts =
      n.scatter(filled(n, DType::kI64, n.shape(data), 1), places, filled(n, DType::kI64, n.shape(updates), 1), add);
  const ValueId means = n.elementwise({sums, counts}, [&](Exprs e) {
    const Expr count = cast(e[1], wide);
    return (is_float(wide) ? e[0] : e[0] - apply(ScalarOp::kModulo, e[0], count)) / count;
  });
  return n.cast(means, dtype);
}

ValueId scatter(Lowering& n, ValueId data, ValueId places, ValueId updates, int axis, const std::string& how) {
  require_same_type(n, {data, updates});
  if (const Dim size = n.shape(data)[axis]; size.is_constant() && n.is_fixed(places))
    for (const int64_t place : n.known_integers(places))
      require(place >= -size.constant() && place < size.constant(), "an index is out of range");
  if (how == "mean") return scatter_mean(n, data, places, updates, axis);
  Scatter op = {.axis = axis, .needs_valid_indices = true};
  const bool is_bool = n.dtype(data) == DType::kBool;
  if (how == "add") op.reduction = is_bool ? Reduction::kMax : Reduction::kSum;
  if (how == "mul") op.reduction = is_bool ? Reduction::kMin : Reduction::kProduct;
  if (how == "max") op.reduction = Reduction::kMax;
  if (how == "min") op.reduction = Reduction::kMin;
  return n.scatter(data, places, updates, op);
}

std::string reduction_of(Lowering& n) { return n.choice("reduction", {"none", "add", "mul", "max", "min", "mean"}); }

/// The row-major number of `position` among `sizes`.
Expr flat_place(const std::vector<Expr>& position, const Shape& sizes) {
  Expr flat = Expr::integer(0);
  for (size_t axis = 0; axis < sizes.size(); ++axis)
    flat = flat * Expr::size(sizes[axis]) + checked_index(position[axis], sizes[axis]);
  return flat;
}

void lower_scatter_elements(Lowering& n) {
  const ValueId data = n.input(0), picks = index_input(n, 1), updates = conformed(n, n.input(2), n.shape(picks));
  const int rank = n.rank(data), axis = to_axis(n.integer("axis", 0), rank);
  const Shape shape = n.shape(data), given = shape_of_rank(n, picks, rank, rank);
  require(n.shape(updates) == given, "its indices and its updates differ in shape");
  Shape aligned = shape;
  aligned[axis] = given[axis];
  if (given == aligned) return n.set_output(scatter(n, data, picks, updates, axis, reduction_of(n)));

  // The updates cover only a corner of the other axes, so name places by flat position.
  std::vector<Expr> position = indices(0, rank);
  position[axis] = Expr::input(0, n.dtype(picks));
  const ValueId places = flattened(n, n.map({picks}, DType::kI64, given, flat_place(position, shape)));
  const ValueId line = flattened(n, data);
  n.set_output(n.reshape(scatter(n, line, places, flattened(n, updates), 0, reduction_of(n)), shape));
}

void lower_scatter_nd(Lowering& n) {
  const ValueId data = n.input(0), picks = index_input(n, 1);
  const Shape shape = n.shape(data), tuples = shape_of_rank(n, picks, 1),
              outer = sub_shape(tuples, 0, tuples.size() - 1);
  const int64_t depth = tuples.back().constant();
  ValueId updates = n.input(2);
  if (depth <= n.rank(data)) updates = conformed(n, updates, joined(outer, sub_shape(shape, depth)));
  require(depth <= n.rank(data) && n.shape(updates) == joined(outer, sub_shape(shape, depth)),
          "the indices {} and the updates {} do not fit the data {}", to_string(tuples), to_string(n.shape(updates)),
          to_string(shape));
  const Shape named = sub_shape(shape, 0, depth);
  const Dim count = product(outer), width = product(sub_shape(shape, depth));
  std::vector<Expr> position;
  position.reserve(depth);
  for (int64_t i = 0; i < depth; ++i)
    position.push_back(Expr::fetch(0, n.dtype(picks), {Expr::index(0), Expr::integer(i)}));
  ValueId places = n.reshape(picks, {count, depth});
  if (depth != 1) places = n.map({places}, DType::kI64, {count, 1}, flat_place(position, named));
  const ValueId rows = n.reshape(data, {product(named), width});
  n.set_output(n.reshape(scatter(n, rows, places, n.reshape(updates, {count, width}), 0, reduction_of(n)), shape));
}

void lower_max_unpool(Lowering& n) {
  const ValueId x = n.input(0), picks = index_input(n, 1);
  Shape shape = shape_of_rank(n, x, 3);
  require(n.shape(picks) == shape, "its values and its indices differ in shape");
  const Window window = read_window(n, shape, window_attribute(n, "kernel_shape", shape.size() - 2, 1));
  for (size_t i = 0; i < window.size(); ++i)
    shape[i + 2] =
        (shape[i + 2] - 1) * window[i].stride + extent_of(window[i]) - window[i].pad_before - window[i].pad_after;
  if (n.has_input(2)) shape = sizes_in(n, n.input(2));
  const ValueId zeros = filled(n, n.dtype(x), {product(shape)}, 0), places = flattened(n, picks);
  n.set_output(n.reshape(scatter(n, zeros, places, flattened(n, x), 0, "none"), shape));
}

}  // namespace

Operators scatter_operators() {
  static constexpr Operator kRows[] = {
      {"MaxUnpool", 9, lower_max_unpool},
      {"Scatter", 9, lower_scatter_elements},
      {"ScatterElements", 11, lower_scatter_elements},
      {"ScatterND", 11, lower_scatter_nd},
  };
  return kRows;
}

}  // namespace tenon::onnx
