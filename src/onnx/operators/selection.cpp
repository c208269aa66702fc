// Operators that choose elements by their values.
#include "onnx/operators/common.h"

namespace tenon::onnx {
namespace {

void lower_top_k(Lowering& n) {
  n.ignore({"sorted"});  // The result is always sorted, which is also allowed where it need not be.
  const ValueId x = n.input(0);
  const int axis = to_axis(n.integer("axis", -1), n.rank(x));
  const Dim k = n.opset() < 10 ? n.required<int64_t>("k") : n.known_dim(n.input(1));
  require(min(k, n.shape(x)[axis]) == k, "k is {}, which can be more than axis {} of {} has", k.to_string(), axis,
          to_string(n.shape(x)));
  const ValueId picks = n.sort(x, {.axis = axis, .descending = n.flag("largest", true)}, k);
  n.set_output(n.take_along(x, picks, axis));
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
      {"TopK", 1, lower_top_k},
  };
  return kRows;
}

}  // namespace tenon::onnx
