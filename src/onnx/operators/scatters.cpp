// Scatters. A map only reads, so each element of the result has to look for the updates that name it.
#include <algorithm>

#include "onnx/operators/windows.h"

namespace tenon::onnx {
namespace {

/// data[A, places, B], targets[A, count, B or 1] and updates[A, count, B]: update i goes to the place targets[i].
struct Scatter {
  ValueId data, targets, updates;
};

/// [A, places, count, B or 1]: `if_hit` where update i names the place, otherwise `if_missed`.
ValueId compare_all(Lowering& n, const Scatter& scatter, const Dim& lanes, const Expr& if_hit, const Expr& if_missed) {
  constexpr int64_t kMaxPairs = int64_t{1} << 26;
  const Shape targets = n.shape(scatter.targets), shape = {targets[0], n.shape(scatter.data)[1], targets[1], lanes};
  if (product(shape).max() > kMaxPairs)
    fail(ErrorCode::kUnsupported,
         "scattering {} updates over {} places is too large: the limit is {} pairs, unless the indices are constants "
         "and there is no reduction",
         targets[1].to_string(), shape[1].to_string(), kMaxPairs);
  const Expr hit = equal(Expr::input(0, DType::kI64), Expr::index(1));
  return n.map({insert_axis(n, scatter.targets, 1), insert_axis(n, scatter.updates, 1)}, if_hit.type(), shape,
               select(hit, if_hit, if_missed));
}

/// [A, places, B or 1]: the last update that names each place, or a negative number.
ValueId last_updates(Lowering& n, const Scatter& scatter) {
  const Shape shape = n.shape(scatter.targets);
  const Dim places = n.shape(scatter.data)[1];
  if (!n.is_fixed(scatter.targets) || !places.is_constant()) {
    const ValueId candidates = compare_all(n, scatter, shape[2], Expr::index(2), Expr::integer(-1));
    return drop_axes(n, n.reduce(candidates, Reduction::kMax, {2}), {2});
  }
  const Integers targets = n.known_integers(scatter.targets);
  const int64_t count = shape[1].constant(), lanes = shape[2].constant(), size = places.constant();
  Tensor table = Tensor::uninitialized(DType::kI64, {shape[0].constant(), size, lanes});
  const std::span<int64_t> last = table.elements<int64_t>();
  std::fill(last.begin(), last.end(), -1);
  for (int64_t i = 0; i < std::ssize(targets); ++i) {
    require(targets[i] >= 0 && targets[i] < size, "an index is out of range");
    last[(i / lanes / count * size + targets[i]) * lanes + i % lanes] = i / lanes % count;
  }
  return n.constant(table);
}

ValueId replace(Lowering& n, const Scatter& scatter) {
  const DType dtype = n.dtype(scatter.data);
  const Expr last = Expr::input(2, DType::kI64), update = Expr::fetch(1, dtype, {Expr::index(0), last, Expr::index(2)});
  const ValueId table = last_updates(n, scatter);
  return n.map({scatter.data, scatter.updates, table}, dtype, n.shape(scatter.data),
               select(last < last.like(0), Expr::input(0, dtype), update));
}

ValueId accumulate(Lowering& n, const Scatter& scatter, const std::string& how) {
  const DType dtype = n.dtype(scatter.data);
  const bool is_extreme = how == "max" || how == "min";
  const Reduction reduction = how == "max"   ? Reduction::kMax
                              : how == "min" ? Reduction::kMin
                              : how == "mul" ? Reduction::kProduct
                                             : Reduction::kSum;
  // An integer mean must not wrap on its way.
  const DType wide = how == "mean" && is_integer(dtype) && dtype != DType::kU64 ? DType::kI64 : computed_type(dtype);
  const Expr update = cast(Expr::input(1, dtype), wide);
  const Expr neutral = is_extreme ? extreme_of(wide, how == "min") : update.like(how == "mul" ? 1 : 0);
  const ValueId hits = compare_all(n, scatter, n.shape(scatter.data)[2], update, neutral);
  const ValueId all = n.concat({insert_axis(n, n.cast(scatter.data, wide), 2), hits}, 2);
  ValueId y = n.reduce(all, reduction, {2});
  if (how == "mean") {
    const ValueId ones = compare_all(n, scatter, n.shape(scatter.targets)[2], update.like(1), update.like(0));
    y = n.elementwise({y, n.reduce(ones, Reduction::kSum, {2})}, [](Exprs e) {
      const Expr count = e[1] + e[1].like(1);
      return (is_float(count.type()) ? e[0] : e[0] - apply(ScalarOp::kModulo, e[0], count)) / count;
    });
  }
  return n.cast(y, dtype);
}

void set_scattered(Lowering& n, const Scatter& scatter, const Shape& shape) {
  require_same_type(n, {scatter.data, scatter.updates});
  const std::string how = n.choice("reduction", {"none", "add", "mul", "max", "min", "mean"});
  n.set_output(n.reshape(how == "none" ? replace(n, scatter) : accumulate(n, scatter, how), shape));
}

void lower_scatter_elements(Lowering& n) {
  const ValueId data = n.input(0), picks = n.input(1);
  const int rank = n.rank(data), axis = to_axis(n.integer("axis", 0), rank);
  const Shape shape = n.shape(data), given = shape_of_rank(n, picks, rank, rank);
  require(n.shape(n.input(2)) == given, "its indices and its updates differ in shape");
  const auto in_three = [&](ValueId x) {
    const Shape sizes = n.shape(x);
    return n.reshape(x, {product(sub_shape(sizes, 0, axis)), sizes[axis], product(sub_shape(sizes, axis + 1))});
  };
  const Expr target = from_start(Expr::input(0, n.dtype(picks)), shape[axis]);
  Shape aligned = shape;
  aligned[axis] = given[axis];
  if (given == aligned)
    return set_scattered(
        n, {in_three(data), in_three(n.map({picks}, DType::kI64, given, target)), in_three(n.input(2))}, shape);

  // The updates cover only a corner of the other axes, so their lanes are not the data's: name places by flat position.
  Expr flat = Expr::integer(0);
  for (int i = 0; i < rank; ++i) flat = flat * Expr::size(shape[i]) + (i == axis ? target : Expr::index(i));
  const auto in_line = [&](ValueId x) { return n.reshape(x, {1, product(n.shape(x)), 1}); };
  set_scattered(n, {in_line(data), in_line(n.map({picks}, DType::kI64, given, flat)), in_line(n.input(2))}, shape);
}

void lower_scatter_nd(Lowering& n) {
  const ValueId data = n.input(0), picks = n.input(1);
  const Shape shape = n.shape(data), tuples = shape_of_rank(n, picks, 1),
              outer = sub_shape(tuples, 0, tuples.size() - 1);
  const int64_t depth = tuples.back().constant();
  require(depth <= n.rank(data) && n.shape(n.input(2)) == joined(outer, sub_shape(shape, depth)),
          "the indices {} and the updates {} do not fit the data {}", to_string(tuples), to_string(n.shape(n.input(2))),
          to_string(shape));
  Expr flat = Expr::integer(0);
  for (int64_t i = 0; i < depth; ++i) {
    const Expr index = Expr::fetch(0, n.dtype(picks), {Expr::index(1), Expr::integer(i)});
    flat = flat * Expr::size(shape[i]) + from_start(index, shape[i]);
  }
  const Dim count = product(outer), lanes = product(sub_shape(shape, depth));
  const Scatter scatter{n.reshape(data, {1, product(sub_shape(shape, 0, depth)), lanes}),
                        n.map({n.reshape(picks, {count, depth})}, DType::kI64, {1, count, 1}, flat),
                        n.reshape(n.input(2), {1, count, lanes})};
  set_scattered(n, scatter, shape);
}

void lower_max_unpool(Lowering& n) {
  const ValueId x = n.input(0);
  Shape shape = shape_of_rank(n, x, 3);
  require(n.shape(n.input(1)) == shape, "its values and its indices differ in shape");
  const Window window = read_window(n, shape, window_attribute(n, "kernel_shape", shape.size() - 2, 1));
  const Shape line = {1, product(shape), 1};
  for (size_t i = 0; i < window.size(); ++i)
    shape[i + 2] =
        (shape[i + 2] - 1) * window[i].stride + extent_of(window[i]) - window[i].pad_before - window[i].pad_after;
  if (n.has_input(2)) shape = n.known_dims(n.input(2));
  const Scatter scatter{filled(n, n.dtype(x), {1, product(shape), 1}, 0),
                        n.reshape(n.cast(n.input(1), DType::kI64), line), n.reshape(x, line)};
  n.set_output(n.reshape(replace(n, scatter), shape));
}

}  // namespace

Operators scatter_operators() {
  static constexpr std::string_view kPairs =
      "Unless the indices are constants and there is no reduction, places times updates must be at most 2^26.";
  static constexpr Operator kRows[] = {
      {"MaxUnpool", 9, lower_max_unpool, "The input's size times the output's must be at most 2^26."},
      {"Scatter", 9, lower_scatter_elements, kPairs},
      {"ScatterElements", 11, lower_scatter_elements, kPairs},
      {"ScatterND", 11, lower_scatter_nd, kPairs},
  };
  return kRows;
}

}  // namespace tenon::onnx
