// Matrix products and determinants.
#include <cmath>

#include "onnx/operators/common.h"
#include "onnx/operators/einsum.h"

namespace tenon::onnx {
namespace {

void lower_matmul(Lowering& n) {
  require_same_type(n, {n.input(0), n.input(1)});
  n.set_output(n.matmul(n.input(0), n.input(1)));
}

void lower_gemm(Lowering& n) {
  shape_of_rank(n, n.input(0), n.opset() < 29 ? 2 : 1, n.opset() < 29 ? 2 : kMaxRank);
  shape_of_rank(n, n.input(1), 2, 2);
  const ValueId a = n.flag("transA") && n.rank(n.input(0)) > 1 ? swap_last_axes(n, n.input(0)) : n.input(0);
  const ValueId b = n.flag("transB") ? swap_last_axes(n, n.input(1)) : n.input(1);
  require_same_type(n, {a, b});
  const double alpha = n.real("alpha", 1), beta = n.real("beta", 1);
  std::optional<ValueId> c = n.optional_input(2);
  if (beta == 0) c.reset();

  const Dim columns = n.shape(b)[1];
  if (alpha == 1 && !c) return n.set_output(n.matmul(a, b));
  if (alpha == 1 && beta == 1 && (n.shape(*c) == Shape{columns} || n.shape(*c) == Shape{1, columns}))
    return n.set_output(n.matmul(a, b, n.reshape(*c, {columns})));

  std::vector<ValueId> terms = {n.matmul(a, b)};
  if (c) terms.push_back(with_rank(n, *c, n.rank(terms[0])));
  const DType dtype = n.dtype(a);
  const bool whole = std::trunc(alpha) == alpha && std::trunc(beta) == beta;
  const DType working = is_float(dtype) || whole ? computed_type(dtype) : DType::kF64;
  const auto scaled = [&](int index, double factor) {
    const Expr term = cast(Expr::input(index, n.dtype(terms[index])), working);
    return factor == 1 ? term : term * term.like(factor);
  };
  const Expr sum = c ? scaled(0, alpha) + scaled(1, beta) : scaled(0, alpha);
  n.set_output(n.map(terms, dtype, n.shape(terms[0]), cast(sum, computed_type(dtype))));
}

void lower_einsum(Lowering& n) {
  require_same_type(n, n.inputs());
  n.set_output(einsum(n, n.required<std::string>("equation"), n.inputs()));
}

/// Multiplies by every group's weights and keeps the chosen results, which takes less memory than gathering weights.
void lower_grouped_matmul(Lowering& n) {
  const ValueId x = n.input(0), groups = n.input(2);
  const Shape picks = shape_of_rank(n, groups, 2, 2);
  require(shape_of_rank(n, x, 2, 2)[0] == picks[0], "the indices {} do not fit the input {}", to_string(picks),
          to_string(n.shape(x)));
  shape_of_rank(n, n.input(1), 3, 3);
  ValueId all = n.matmul(x, n.flag("transB") ? swap_last_axes(n, n.input(1)) : n.input(1));
  if (n.has_input(3)) all = combine(n, ScalarOp::kAdd, all, insert_axis(n, with_rank(n, n.input(3), 2), 1));
  const Expr group = cast(Expr::fetch(1, n.dtype(groups), indices(0, 2)), DType::kI64);
  n.set_output(n.map({all, groups}, n.dtype(x), joined(picks, {n.shape(all)[2]}),
                     Expr::fetch(0, n.dtype(x), {group, Expr::index(0), Expr::index(2)})));
}

/// Gaussian elimination with partial pivoting. Each step takes one row and one column off the matrices.
void lower_det(Lowering& n) {
  const Shape shape = shape_of_rank(n, n.input(0), 2), outer = sub_shape(shape, 0, shape.size() - 2);
  const int64_t size = shape.back().constant();
  require(shape[outer.size()] == size, "the matrices of {} are not square", to_string(shape));
  n.reserve_steps(size);
  const Dim count = product(outer);
  ValueId x = n.reshape(widen(n, n.input(0)), {count, size, size});
  const DType dtype = n.dtype(x);
  const auto at = [&](const Expr& row, const Expr& column) {
    return Expr::fetch(0, dtype, {Expr::index(0), row, column});
  };
  const Expr zero = Expr::integer(0), one = Expr::integer(1), chosen = Expr::input(1, DType::kI64);
  const Expr pivot = at(chosen, zero), column = Expr::index(2) + one;
  const Expr row = select(equal(Expr::index(1) + one, chosen), zero, Expr::index(1) + one);
  const Expr factor = select(equal(pivot, pivot.like(0)), pivot, at(row, zero) / pivot);

  ValueId result = filled(n, dtype, {count, 1, 1}, 1);
  for (int64_t left = size; left > 0; --left) {
    const ValueId sizes = n.map({x}, dtype, {count, left, 1}, abs(at(Expr::index(1), zero)));
    const ValueId best = position_of(n, sizes, Reduction::kMax, 1, false);
    result = n.map({x, best, result}, dtype, {count, 1, 1},
                   Expr::input(2, dtype) * select(equal(chosen, zero), pivot, -pivot));
    x = n.map({x, best}, dtype, {count, left - 1, left - 1}, at(row, column) - factor * at(chosen, column));
  }
  n.set_output(n.cast(n.reshape(result, outer), n.dtype(n.input(0))));
}

}  // namespace

Operators matrix_operators() {
  static constexpr Operator kRows[] = {
      {"Det", 11, lower_det, "The matrices' size must be fixed."},
      {"Einsum", 12, lower_einsum},
      {"Gemm", 7, lower_gemm},
      {"GroupedMatMul", 29, lower_grouped_matmul, "Takes as long as multiplying by every group."},
      {"MatMul", 1, lower_matmul},
  };
  return kRows;
}

}  // namespace tenon::onnx
