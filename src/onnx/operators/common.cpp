#include "onnx/operators/common.h"

#include <algorithm>

namespace tenon::onnx {

Shape shape_of_rank(Lowering& n, ValueId x, int least, int most) {
  if (n.rank(x) < least || n.rank(x) > most)
    fail(ErrorCode::kInvalidFile, "{} has the shape {}, but needs {} {} axes", quote(n.graph()[x].name),
         to_string(n.shape(x)), n.rank(x) < least ? "at least" : "at most", n.rank(x) < least ? least : most);
  return n.shape(x);
}

int to_axis(int64_t axis, int rank) {
  require(axis >= -rank && axis < rank, "axis {} is out of range for {} axes", axis, rank);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

std::vector<int> to_axes(const Integers& axes, int rank) {
  std::vector<int> result;
  for (const int64_t axis : axes) {
    require(std::count(result.begin(), result.end(), to_axis(axis, rank)) == 0, "axis {} is given twice", axis);
    result.push_back(to_axis(axis, rank));
  }
  return result;
}

std::vector<int> axis_range(int first, int end) {
  std::vector<int> axes;
  for (int axis = first; axis < end; ++axis) axes.push_back(axis);
  return axes;
}

Shape sub_shape(const Shape& shape, int first, int end) { return {shape.begin() + first, shape.begin() + end}; }
Shape sub_shape(const Shape& shape, int first) { return {shape.begin() + first, shape.end()}; }

Shape joined(Shape a, const Shape& b, const Shape& c) {
  a.insert(a.end(), b.begin(), b.end());
  a.insert(a.end(), c.begin(), c.end());
  return a;
}

std::vector<Expr> indices(int first, int end) {
  std::vector<Expr> position;
  for (int axis = first; axis < end; ++axis) position.push_back(Expr::index(axis));
  return position;
}

Expr equal(const Expr& a, const Expr& b) { return apply(ScalarOp::kEqual, a, b); }
Expr exp(const Expr& a) { return apply(ScalarOp::kExp, a); }
Expr log(const Expr& a) { return apply(ScalarOp::kLog, a); }
Expr sqrt(const Expr& a) { return apply(ScalarOp::kSqrt, a); }
Expr abs(const Expr& a) { return apply(ScalarOp::kAbs, a); }
Expr floor(const Expr& a) { return apply(ScalarOp::kFloor, a); }
Expr is_inside(const Expr& index, const Dim& size) { return (Expr::integer(0) <= index) & (index < Expr::size(size)); }

void lower_unary(Lowering& n, const std::function<Expr(const Expr&)>& formula) {
  n.set_output(n.elementwise({n.input(0)}, [&](Exprs x) { return formula(x[0]); }));
}

ValueId with_rank(Lowering& n, ValueId x, int rank) {
  const Shape shape = shape_of_rank(n, x, 0, rank);
  return n.reshape(x, joined(Shape(rank - shape.size(), 1), shape));
}

ValueId along_axis(Lowering& n, ValueId x, int axis, int rank) {
  Shape shape(rank, 1);
  shape[axis] = product(n.shape(x));
  return n.reshape(x, shape);
}

ValueId to_scalar(Lowering& n, ValueId x) {
  require(product(n.shape(x)) == 1, "{} should be one number, but has the shape {}", quote(n.graph()[x].name),
          to_string(n.shape(x)));
  return n.reshape(x, {});
}

ValueId drop_axes(Lowering& n, ValueId x, const std::vector<int>& axes) {
  const Shape from = n.shape(x);
  Shape shape;
  for (int axis = 0; axis < n.rank(x); ++axis) {
    if (std::find(axes.begin(), axes.end(), axis) == axes.end()) {
      shape.push_back(from[axis]);
    } else if (from[axis] != 1) {
      fail(ErrorCode::kInvalidFile, "axis {} of {} should have the size 1", axis, to_string(from));
    }
  }
  return n.reshape(x, shape);
}

ValueId insert_axis(Lowering& n, ValueId x, int axis) {
  Shape shape = n.shape(x);
  shape.insert(shape.begin() + axis, 1);
  return n.reshape(x, shape);
}

ValueId widen(Lowering& n, ValueId x) { return n.cast(x, computed_type(n.dtype(x))); }

ValueId filled(Lowering& n, DType dtype, Shape shape, double value) {
  return n.map({}, dtype, std::move(shape), Expr::constant(dtype, value));
}

void require_same_type(Lowering& n, const std::vector<ValueId>& values) {
  for (const ValueId value : values)
    require(n.dtype(value) == n.dtype(values[0]), "its inputs should have one type, but are {} and {}",
            name_of(n.dtype(values[0])), name_of(n.dtype(value)));
}

std::vector<ValueId> split(Lowering& n, ValueId x, int axis, const Shape& sizes) {
  Dim total = 0;
  for (const Dim& size : sizes) total = total + size;
  if (total != n.shape(x)[axis])
    fail(ErrorCode::kInvalidFile, "parts of the sizes {} do not make up axis {} of {}", to_string(sizes), axis,
         to_string(n.shape(x)));
  std::vector<ValueId> parts;
  Dim start = 0;
  for (const Dim& size : sizes) {
    parts.push_back(n.slice(x, axis, start, size));
    start = start + size;
  }
  return parts;
}

}  // namespace tenon::onnx
