// Operators whose outputs have sizes that depend on the data.
#include <algorithm>
#include <bit>

#include "onnx/agreement.h"
#include "onnx/host_steps.h"
#include "onnx/importer.h"
#include "onnx/operators/common.h"

namespace tenon::onnx {
namespace {

constexpr DType kIndex = DType::kI64;

Expr element_of(int input, const Expr& position) { return Expr::fetch(input, kIndex, {position}); }

/// The slices of `x` along `axis` that a list names.
ValueId take(Lowering& n, ValueId x, ValueId positions, int axis) {
  Shape shape = n.shape(x);
  shape[axis] = n.shape(positions)[0];
  std::vector<Expr> at = indices(0, n.rank(x));
  at[axis] = element_of(1, at[axis]);
  return n.map({x, positions}, n.dtype(x), shape, Expr::fetch(0, n.dtype(x), at));
}

/// How many of a list of bools are true, up to and including each.
ValueId running_count(Lowering& n, ValueId flags) { return n.scan(n.cast(flags, kIndex), {}); }

/// The positions at which a running count rises. Each is found by bisection, so only they cost any work.
ValueId rises_of(Lowering& n, ValueId counts) {
  const Dim length = n.shape(counts)[0];
  const Dim found = measure(n, n.map({counts}, kIndex, {}, element_of(0, Expr::size(length - 1))), length);
  Expr position = Expr::integer(0);
  for (auto step = static_cast<int64_t>(std::bit_floor<uint64_t>(length.max())); step > 0; step /= 2) {
    // A fetch past the end reads the total, which is greater than any output's index.
    const Expr passed = element_of(0, position + Expr::integer(step - 1)) <= Expr::index(0);
    position = select(passed, position + Expr::integer(step), position);
  }
  return n.map({counts}, kIndex, {found}, position);
}

ValueId true_positions(Lowering& n, ValueId flags) { return rises_of(n, running_count(n, flattened(n, flags))); }

void lower_compress(Lowering& n) {
  const std::optional<int64_t> given = n.attribute<int64_t>("axis");
  const ValueId x = given ? n.input(0) : flattened(n, n.input(0)), condition = n.input(1);
  const int axis = to_axis(given.value_or(0), n.rank(x));
  const Dim length = min(shape_of_rank(n, condition, 1, 1)[0], n.shape(x)[axis]);
  n.set_output(take(n, x, true_positions(n, n.cast(n.slice(condition, 0, 0, length), DType::kBool)), axis));
}

/// Before opset 11 had Range, exporters counted with NonZero of a tensor of ones, whose size must stay known.
bool is_all_ones(Lowering& n, ValueId x) {
  const tenon::Node* producer = n.importer().folder().producer(x);
  const Map* map = producer ? producer->as<Map>() : nullptr;
  if (!map || map->expr->kind != Expr::Kind::kConstant) return false;
  return is_float(map->expr.type()) ? map->expr->real == 1 : map->expr->integer == 1;
}

void lower_non_zero(Lowering& n) {
  const ValueId x = n.input(0);
  const Shape shape = n.shape(x);
  const ValueId found = is_all_ones(n, x) ? n.map({}, kIndex, {product(shape)}, Expr::index(0))
                                          : true_positions(n, n.cast(x, DType::kBool));
  const Expr flat = element_of(0, Expr::index(1));
  Expr coordinate = flat.like(0);
  for (int axis = 0; axis < n.rank(x); ++axis) {
    const Expr along =
        apply(ScalarOp::kRemainder, flat / Expr::size(product(sub_shape(shape, axis + 1))), Expr::size(shape[axis]));
    coordinate = select(equal(Expr::index(0), Expr::integer(axis)), along, coordinate);
  }
  n.set_output(n.map({found}, kIndex, {n.rank(x), n.shape(found)[0]}, coordinate));
}

ValueId sorted_positions(Lowering& n, ValueId list) { return n.sort(list, {}, n.shape(list)[0]); }

/// The rows of a matrix in dictionary order, equal ones in their own: a stable sort by each column, from the last.
ValueId row_order(Lowering& n, ValueId rows) {
  constexpr int64_t kMostUnrolled = 8;
  const Dim columns = n.shape(rows)[1];
  if (columns == 1) return sorted_positions(n, flattened(n, rows));
  const auto refine = [&](const Dim& pass, const std::vector<ValueId>& order) {
    const ValueId keys = take(n, take_at(n, rows, 1, columns - 1 - pass), order[0], 0);
    return LoopStep{{take(n, order[0], sorted_positions(n, keys), 0)}};
  };
  std::vector<ValueId> order = {n.map({}, kIndex, {n.shape(rows)[0]}, Expr::index(0))};
  if (!columns.is_constant() || columns.constant() > kMostUnrolled)
    return host_loop(n, columns, order, false, refine)[0];
  for (int64_t pass = 0; pass < columns.constant(); ++pass) order = refine(pass, order).outputs;
  return order[0];
}

/// By place in `order`: whether that row differs from the one before it.
ValueId starts_of_runs(Lowering& n, ValueId rows, ValueId order) {
  const Expr place = Expr::index(0);
  const auto at = [&](const Expr& i) { return Expr::fetch(0, n.dtype(rows), {element_of(1, i), Expr::index(1)}); };
  const ValueId differs =
      n.map({rows, order}, DType::kBool, n.shape(rows), !equal(at(place), at(place - place.like(1))));
  const ValueId any = flattened(n, n.reduce(differs, Reduction::kMax, {1}));
  return n.elementwise({any}, [&](Exprs e) { return e[0] | equal(place, place.like(0)); });
}

void lower_unique(Lowering& n) {
  const std::optional<int64_t> given = n.attribute<int64_t>("axis");
  const ValueId x = given ? n.input(0) : flattened(n, n.input(0));
  const int axis = to_axis(given.value_or(0), n.rank(x));
  std::vector<int> perm = axis_range(0, n.rank(x));
  std::rotate(perm.begin(), perm.begin() + axis, perm.begin() + axis + 1);
  const ValueId slices = n.transpose(x, perm);
  const Dim length = n.shape(x)[axis];
  const ValueId rows = n.reshape(slices, {length, product(sub_shape(n.shape(slices), 1))});

  const ValueId order = row_order(n, rows), runs = running_count(n, starts_of_runs(n, rows, order)),
                starts = rises_of(n, runs);
  const Shape found = n.shape(starts);
  const Expr next = Expr::index(0) + Expr::integer(1);
  ValueId firsts = take(n, order, starts, 0);
  ValueId counts =
      n.map({starts}, kIndex, found,
            select(next < Expr::size(found[0]), element_of(0, next), Expr::size(length)) - Expr::input(0, kIndex));
  // Sorting a permutation inverts it.
  ValueId inverse =
      n.elementwise({take(n, runs, sorted_positions(n, order), 0)}, [](Exprs e) { return e[0] - e[0].like(1); });
  if (!n.flag("sorted", true)) {
    const ValueId as_met = sorted_positions(n, firsts);
    firsts = take(n, firsts, as_met, 0);
    counts = take(n, counts, as_met, 0);
    inverse = take(n, sorted_positions(n, as_met), inverse, 0);
  }
  n.set_output(take(n, x, firsts, axis));
  n.set_output(1, firsts);
  n.set_output(2, inverse);
  n.set_output(3, counts);
}

void lower_non_max_suppression(Lowering& n) {
  const Shape shape = shape_of_rank(n, n.input(1), 3, 3);
  const Dim rows = shape[0] * shape[1], &length = shape[2];
  const ValueId given = conformed(n, n.input(0), {shape[0], length, 4});
  require(n.shape(given) == Shape{shape[0], length, 4}, "the boxes {} do not fit the scores {}",
          to_string(n.shape(n.input(0))), to_string(shape));
  const auto setting = [&](int input, DType dtype) {
    return n.has_input(input) ? to_scalar(n, n.input(input)) : filled(n, dtype, {}, 0);
  };
  // Each class of each image is a row of its own.
  const ValueId scores = n.reshape(n.input(1), {rows, length});
  const ValueId boxes = n.broadcast_to(insert_axis(n, given, 1), joined(shape, {4}));
  const ValueId candidates = !n.has_input(4) ? filled(n, DType::kI32, {rows, length}, 0)
                                             : n.elementwise({scores, to_scalar(n, n.input(4))}, [](Exprs e) {
                                                 return cast(e[1] < e[0], DType::kI32) - Expr::integer(1, DType::kI32);
                                               });
  const ValueId most = setting(2, kIndex);
  const Dim places = n.is_fixed(most) ? min(max(n.known_dim(most), 0), length) : length;
  const ValueId kept = n.add(Suppress{n.flag("center_point_box") ? BoxCoding::kCenter : BoxCoding::kCorners},
                             {n.reshape(boxes, {rows, length, 4}), insert_axis(n, scores, 2), candidates,
                              setting(3, DType::kF32), most, integer_scalar(n, kIndex, 1)},
                             kIndex, {rows, places});

  const ValueId found = true_positions(n, n.elementwise({kept}, [](Exprs e) { return e[0].like(0) <= e[0]; }));
  const Expr flat = element_of(0, Expr::index(0)), row = flat / Expr::size(places), classes = Expr::size(shape[1]);
  const Expr place = Expr::fetch(1, kIndex, {row, apply(ScalarOp::kRemainder, flat, Expr::size(places))});
  const auto is_column = [](int64_t column) { return equal(Expr::index(1), Expr::integer(column)); };
  const Expr entry =
      select(is_column(0), row / classes, select(is_column(1), apply(ScalarOp::kRemainder, row, classes), place));
  n.set_output(n.map({found, kept}, kIndex, {n.shape(found)[0], 3}, entry));
}

}  // namespace

Operators compaction_operators() {
  static constexpr Operator kRows[] = {
      {"Compress", 9, lower_compress},
      {"NonMaxSuppression", 10, lower_non_max_suppression},
      {"NonZero", 9, lower_non_zero},
      {"Unique", 11, lower_unique, "Each NaN is unlike all others."},
  };
  return kRows;
}

}  // namespace tenon::onnx
