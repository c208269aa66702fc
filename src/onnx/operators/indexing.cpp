// Operators that pick each output element from a computed position. An index that is out of range fails the run, and
// a constant one is refused here.
#include "onnx/agreement.h"
#include "onnx/data_sizes.h"
#include "onnx/operators/common.h"

namespace tenon::onnx {
namespace {

using Position = std::vector<Expr>;

/// The place among `size` that `pick`, an element of `picks`, names.
Expr picked_place(Lowering& n, ValueId picks, const Expr& pick, const Dim& size) {
  if (!n.is_fixed(picks)) return checked_index(pick, size);
  bool always_valid = true;
  for (const int64_t index : n.known_integers(picks)) {
    require(index >= -size.max() && index < size.max(), "index {} is out of range for a size of at most {}", index,
            size.max());
    always_valid &= index >= -size.min() && index < size.min();
  }
  return always_valid ? from_start(pick, size) : checked_index(pick, size);
}

/// The position along an axis that the indices share with the data, and that may be longer in them.
Expr shared_place(int axis, const Shape& picks, const Shape& data) {
  require(picks[axis].min() <= data[axis].max(), "the indices {} do not fit the data {}", to_string(picks),
          to_string(data));
  const bool always_fits = (data[axis] - picks[axis]).min() >= 0;
  return always_fits ? Expr::index(axis) : checked_index(Expr::index(axis), data[axis]);
}

void lower_gather(Lowering& n) {
  const ValueId x = n.input(0), picks = index_input(n, 1);
  const Shape from = n.shape(x);
  const int axis = to_axis(n.integer("axis", 0), n.rank(x)), after = axis + n.rank(picks);
  const Shape shape = joined(sub_shape(from, 0, axis), n.shape(picks), sub_shape(from, axis + 1));
  if (product(n.shape(picks)) == 1 && n.is_fixed(picks)) {
    const int64_t index = n.known_integers(picks)[0], least = from[axis].min();
    if (index >= -least && index < least)
      return n.set_output(n.reshape(n.slice(x, axis, index < 0 ? from[axis] + index : index, 1), shape));
  }
  Position position = indices(0, axis);
  position.push_back(picked_place(n, picks, Expr::fetch(1, n.dtype(picks), indices(axis, after)), from[axis]));
  for (const Expr& index : indices(after, shape.size())) position.push_back(index);
  n.set_output(n.map({x, picks}, n.dtype(x), shape, Expr::fetch(0, n.dtype(x), position)));
}

void lower_gather_elements(Lowering& n) {
  const ValueId x = n.input(0), picks = index_input(n, 1);
  const int axis = to_axis(n.integer("axis", 0), n.rank(x));
  const Shape shape = shape_of_rank(n, picks, n.rank(x), n.rank(x));
  Position position = indices(0, n.rank(x));
  for (int other = 0; other < n.rank(x); ++other)
    if (other != axis) position[other] = shared_place(other, shape, n.shape(x));
  position[axis] = picked_place(n, picks, Expr::input(1, n.dtype(picks)), n.shape(x)[axis]);
  n.set_output(n.map({x, picks}, n.dtype(x), shape, Expr::fetch(0, n.dtype(x), position)));
}

void lower_gather_nd(Lowering& n) {
  const ValueId x = n.input(0), picks = index_input(n, 1);
  const Shape from = n.shape(x), tuples = shape_of_rank(n, picks, 1);
  const int outer = n.rank(picks) - 1;
  const int64_t batch = n.integer("batch_dims", 0), depth = tuples.back().constant();
  require(batch >= 0 && batch <= outer && depth <= n.rank(x) - batch, "the indices {} do not fit the data {}",
          to_string(tuples), to_string(from));
  const Shape shape = joined(sub_shape(tuples, 0, outer), sub_shape(from, batch + depth));
  Position position = indices(0, batch);
  for (int axis = 0; axis < batch; ++axis) position[axis] = shared_place(axis, tuples, from);
  for (int64_t i = 0; i < depth; ++i) {
    Position tuple = indices(0, outer);
    tuple.push_back(Expr::integer(i));
    position.push_back(checked_index(Expr::fetch(1, n.dtype(picks), tuple), from[batch + i]));
  }
  for (const Expr& index : indices(outer, shape.size())) position.push_back(index);
  n.set_output(n.map({x, picks}, n.dtype(x), shape, Expr::fetch(0, n.dtype(x), position)));
}

void lower_tile(Lowering& n) {
  const ValueId x = n.input(0);
  const Shape repeats = sizes_in(n, n.input(1));
  Shape shape = n.shape(x);
  require(repeats.size() == shape.size(), "it has {} repeats for {} axes", repeats.size(), shape.size());
  Position position = indices(0, n.rank(x));
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (repeats[axis] == 1) continue;
    position[axis] = apply(ScalarOp::kRemainder, position[axis], Expr::size(shape[axis]));
    shape[axis] = shape[axis] * repeats[axis];
  }
  n.set_output(shape == n.shape(x) ? x : n.map({x}, n.dtype(x), shape, Expr::fetch(0, n.dtype(x), position)));
}

/// Negative amounts crop. `fill` is a single number, and matters only in the mode "constant".
ValueId pad(Lowering& n, ValueId x, Shape before, Shape after, const std::string& mode, ValueId fill) {
  // The other modes repeat only what cropping leaves.
  for (int axis = 0; mode != "constant" && axis < n.rank(x); ++axis) {
    const Dim start = max(0 - before[axis], 0);
    x = n.slice(x, axis, start, non_negative(n, n.shape(x)[axis] - start + min(after[axis], 0)));
    before[axis] = max(before[axis], 0);
    after[axis] = max(after[axis], 0);
  }
  Shape shape = n.shape(x);
  Position position = indices(0, n.rank(x));
  std::optional<Expr> inside;
  for (int axis = 0; axis < n.rank(x); ++axis) {
    const Dim size = shape[axis], shift = before[axis];
    if (shift == 0 && after[axis] == 0) continue;
    shape[axis] = non_negative(n, shift + size + after[axis]);
    Expr& at = position[axis];
    at = at - Expr::size(shift);
    inside = inside ? *inside & is_inside(at, size) : is_inside(at, size);
    if (mode == "wrap") at = apply(ScalarOp::kModulo, at, Expr::size(size));
    if (mode == "reflect")
      at = Expr::size(size - 1) - abs(apply(ScalarOp::kModulo, at, Expr::size(2 * size - 2)) - Expr::size(size - 1));
  }
  if (!inside) return x;
  const Expr element = Expr::fetch(0, n.dtype(x), position);
  if (mode != "constant") return n.map({x}, n.dtype(x), shape, element);
  return n.map({x, with_rank(n, fill, n.rank(x))}, n.dtype(x), shape,
               select(*inside, element, Expr::input(1, n.dtype(fill))));
}

Shape pads_in(Lowering& n, ValueId list) {
  if (const std::optional<Shape> known = known_sizes(n, list)) return *known;
  int64_t longest = 0;
  for (const Dim& size : n.shape(n.input(0))) longest = std::max(longest, size.max());
  Shape pads;
  for (int64_t i = 0; i < count_of_sizes(n, list); ++i) pads.push_back(signed_size_at(n, list, i, -longest));
  return pads;
}

void lower_pad(Lowering& n) {
  const ValueId x = n.input(0);
  const bool old = n.opset() < 11;
  const Shape pads = old ? to_shape(n.required<Integers>("pads")) : pads_in(n, n.input(1));
  const std::vector<int> axes =
      axes_or_all(n.opset() >= 18 ? n.integers_moved("axes", 18, 3) : std::nullopt, n.rank(x));
  require(pads.size() == 2 * axes.size(), "it has {} pads for {} axes", pads.size(), axes.size());
  Shape before(n.rank(x), 0), after = before;
  for (size_t i = 0; i < axes.size(); ++i) {
    before[axes[i]] = pads[i];
    after[axes[i]] = pads[axes.size() + i];
  }
  const ValueId fill =
      !old && n.has_input(2) ? to_scalar(n, n.input(2)) : filled(n, n.dtype(x), {}, old ? n.real("value", 0) : 0);
  n.set_output(pad(n, x, before, after, n.choice("mode", {"constant", "reflect", "edge", "wrap"}), fill));
}

void lower_center_crop_pad(Lowering& n) {
  const ValueId x = n.input(0);
  const Shape sizes = sizes_in(n, n.input(1));
  const std::vector<int> axes = axes_or_all(n.integers("axes"), n.rank(x));
  require(sizes.size() == axes.size(), "it has {} sizes for {} axes", sizes.size(), axes.size());
  Shape before(n.rank(x), 0), after = before;
  for (size_t i = 0; i < axes.size(); ++i) {
    const Dim growth = sizes[i] - n.shape(x)[axes[i]];
    before[axes[i]] = floor_div(max(growth, 0), 2) - floor_div(max(0 - growth, 0), 2);
    after[axes[i]] = growth - before[axes[i]];
  }
  n.set_output(pad(n, x, before, after, "constant", filled(n, n.dtype(x), {}, 0)));
}

void lower_one_hot(Lowering& n) {
  const ValueId values = n.input(2);
  require(n.shape(values) == Shape{2}, "its values should be [off, on], but have the shape {}",
          to_string(n.shape(values)));
  const Dim depth = size_at(n, to_scalar(n, n.input(1)));
  const int axis = to_axis(n.integer("axis", -1), n.rank(n.input(0)) + 1);
  const ValueId picks = insert_axis(n, n.input(0), axis);
  Shape shape = n.shape(picks);
  shape[axis] = depth;
  const Expr given = cast(Expr::input(0, n.dtype(picks)), DType::kI64);
  const Expr is_on = equal(n.opset() < 11 ? given : from_start(given, depth), Expr::index(axis));
  n.set_output(
      n.map({picks, values}, n.dtype(values), shape, Expr::fetch(1, n.dtype(values), {cast(is_on, DType::kI64)})));
}

void lower_trilu(Lowering& n) {
  const ValueId x = n.input(0);
  const Shape shape = shape_of_rank(n, x, 2);
  const int rank = n.rank(x);
  const ValueId k = n.has_input(1) ? to_scalar(n, n.input(1)) : filled(n, DType::kI64, {}, 0);
  const Expr diagonal = Expr::index(rank - 1) - Expr::index(rank - 2), limit = Expr::input(1, n.dtype(k));
  const Expr element = Expr::input(0, n.dtype(x));
  const Expr kept = n.flag("upper", true) ? limit <= diagonal : diagonal <= limit;
  n.set_output(n.map({x, with_rank(n, k, rank)}, n.dtype(x), shape, select(kept, element, element.like(0))));
}

void lower_reverse_sequence(Lowering& n) {
  const ValueId x = n.input(0);
  const Shape shape = shape_of_rank(n, x, 2);
  const int batch = to_axis(n.integer("batch_axis", 1), 2), time = to_axis(n.integer("time_axis", 0), 2);
  require(batch != time, "batch_axis and time_axis are the same");
  const ValueId lengths = along_axis(n, index_input(n, 1), batch, n.rank(x));
  const Expr length = checked_index(Expr::input(1, n.dtype(lengths)), shape[time] + 1);
  Position position = indices(0, n.rank(x));
  position[time] = select(position[time] < length, length - length.like(1) - position[time], position[time]);
  n.set_output(n.map({x, lengths}, n.dtype(x), shape, Expr::fetch(0, n.dtype(x), position)));
}

void lower_tensor_scatter(Lowering& n) {
  const ValueId cache = n.input(0), update = n.input(1);
  const Shape shape = shape_of_rank(n, cache, 2);
  const int rank = n.rank(cache), axis = to_axis(n.integer("axis", -2), rank);
  Shape expected = shape;
  expected[axis] = shape_of_rank(n, update, rank, rank)[axis];
  require(axis > 0 && n.shape(update) == expected, "the update {} does not fit the cache {} along axis {}",
          to_string(n.shape(update)), to_string(shape), axis);
  const ValueId starts = along_axis(n, n.has_input(2) ? index_input(n, 2) : filled(n, DType::kI64, {}, 0), 0, rank);
  Position position = indices(0, rank);
  Expr& at = position[axis];
  const Expr start = cast(Expr::input(2, n.dtype(starts)), DType::kI64);
  if (n.choice("mode", {"linear", "circular"}) == "circular")
    at = apply(ScalarOp::kModulo, at - start, Expr::size(shape[axis]));
  else
    at = at - checked_index(start, shape[axis] - expected[axis] + 1);
  const Expr element =
      select(is_inside(at, expected[axis]), Expr::fetch(1, n.dtype(update), position), Expr::input(0, n.dtype(cache)));
  n.set_output(n.map({cache, update, starts}, n.dtype(cache), shape, element));
}

}  // namespace

Operators indexing_operators() {
  static constexpr Operator kRows[] = {
      {"CenterCropPad", 18, lower_center_crop_pad},
      {"Gather", 1, lower_gather},
      {"GatherElements", 11, lower_gather_elements},
      {"GatherND", 11, lower_gather_nd},
      {"OneHot", 9, lower_one_hot},
      {"Pad", 2, lower_pad},
      {"ReverseSequence", 10, lower_reverse_sequence},
      {"TensorScatter", 24, lower_tensor_scatter},
      {"Tile", 6, lower_tile},
      {"Trilu", 14, lower_trilu},
  };
  return kRows;
}

}  // namespace tenon::onnx
