// Operators that choose elements by their values.
#include <bit>

#include "onnx/operators/common.h"

namespace tenon::onnx {
namespace {

/// The positions along `axis` in sorted order, by a bitonic network with one map per round. Ties keep their order and
/// NaN counts as the largest. The result is padded to a power of two, with the padding last.
ValueId sorted_positions(Lowering& n, ValueId x, int axis, bool descending) {
  Shape shape = n.shape(x);
  const Expr length = Expr::size(shape[axis]), own = Expr::index(axis);
  require(shape[axis].max() <= int64_t{1} << 40, "the axis is too long to sort");
  const auto padded = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(shape[axis].max())));
  shape[axis] = padded;
  const auto read = [&](int input, DType dtype, const Expr& at) {
    std::vector<Expr> position = indices(0, n.rank(x));
    position[axis] = at;
    return Expr::fetch(input, dtype, position);
  };
  const auto exceeds = [](const Expr& a, const Expr& b) { return (b < a) | (equal(b, b) & (!equal(a, a))); };
  const auto comes_first = [&](const Expr& i, const Expr& j) {
    const Expr a = read(1, n.dtype(x), descending ? i : j), b = read(1, n.dtype(x), descending ? j : i);
    return select(max(i, j) < length, exceeds(a, b) | ((i < j) & (!exceeds(b, a))), i < j);
  };

  ValueId order = n.map({}, DType::kI64, shape, own);
  for (int64_t run = 2; run <= padded; run *= 2) {
    for (int64_t distance = run / 2; distance > 0; distance /= 2) {
      // The first round of a merge pairs mirror images, so that every run is sorted the same way.
      const Expr partner = apply(ScalarOp::kXor, own, Expr::integer(distance == run / 2 ? run - 1 : distance));
      const Expr mine = read(0, DType::kI64, own), theirs = read(0, DType::kI64, partner);
      order =
          n.map({order, x}, DType::kI64, shape, select(equal(comes_first(mine, theirs), own < partner), mine, theirs));
    }
  }
  return order;
}

void lower_top_k(Lowering& n) {
  n.ignore({"sorted"});  // The result is always sorted, which is also allowed where it need not be.
  const ValueId x = n.input(0);
  const int axis = to_axis(n.integer("axis", -1), n.rank(x));
  const Dim k = n.opset() < 10 ? n.required<int64_t>("k") : n.known_dim(n.input(1));
  require(min(k, n.shape(x)[axis]) == k, "k is {}, which can be more than axis {} of {} has", k.to_string(), axis,
          to_string(n.shape(x)));
  const ValueId picks = n.slice(sorted_positions(n, x, axis, n.flag("largest", true)), axis, 0, k);
  std::vector<Expr> position = indices(0, n.rank(x));
  position[axis] = Expr::input(1, DType::kI64);
  n.set_output(n.map({x, picks}, n.dtype(x), n.shape(picks), Expr::fetch(0, n.dtype(x), position)));
  n.set_output(1, picks);
}

/// The flat positions of the elements that are not zero.
Integers nonzero_positions(const Tensor& tensor) {
  const Tensor flags = convert(tensor, DType::kBool);
  Integers positions;
  for (int64_t i = 0; i < flags.count(); ++i)
    if (flags.elements<bool>()[i]) positions.push_back(i);
  return positions;
}

ValueId list_of(Lowering& n, const Integers& values) {
  return n.constant(tensor_from_integers(DType::kI64, {std::ssize(values)}, values));
}

void lower_compress(Lowering& n) {
  const std::optional<int64_t> given = n.attribute<int64_t>("axis");
  const ValueId x = given ? n.input(0) : n.reshape(n.input(0), {product(n.shape(n.input(0)))});
  const int axis = to_axis(given.value_or(0), n.rank(x));
  const Integers kept = nonzero_positions(n.known_tensor(n.input(1)));
  Shape shape = n.shape(x);
  require(kept.empty() || kept.back() < shape[axis].min(), "its condition is longer than axis {} of {}", axis,
          to_string(shape));
  shape[axis] = std::ssize(kept);
  std::vector<Expr> position = indices(0, n.rank(x));
  position[axis] = Expr::fetch(1, DType::kI64, {Expr::index(axis)});
  n.set_output(n.map({x, list_of(n, kept)}, n.dtype(x), shape, Expr::fetch(0, n.dtype(x), position)));
}

void lower_non_zero(Lowering& n) {
  const ValueId x = n.input(0);
  if (!n.is_fixed(x))
    fail(ErrorCode::kUnsupported, "the size of its output depends on the data. Export the model without it");
  const Shape shape = n.shape(x);
  const Integers found = nonzero_positions(n.known_tensor(x));
  const Expr flat = Expr::fetch(0, DType::kI64, {Expr::index(1)});
  Expr coordinate = flat.like(0);
  for (int axis = 0; axis < n.rank(x); ++axis) {
    const Expr along =
        apply(ScalarOp::kRemainder, flat / Expr::size(product(sub_shape(shape, axis + 1))), Expr::size(shape[axis]));
    coordinate = select(equal(Expr::index(0), Expr::integer(axis)), along, coordinate);
  }
  n.set_output(n.map({list_of(n, found)}, DType::kI64, {n.rank(x), std::ssize(found)}, coordinate));
}

}  // namespace

Operators selection_operators() {
  static constexpr Operator kRows[] = {
      {"Compress", 9, lower_compress, "The condition must be known before the run."},
      {"NonZero", 9, lower_non_zero, "Only of constants."},
      {"TopK", 1, lower_top_k, "Sorts the whole axis, in many small steps."},
  };
  return kRows;
}

}  // namespace tenon::onnx
