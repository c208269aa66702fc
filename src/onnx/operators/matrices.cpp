// Matrix products.
#include <cmath>

#include "onnx/operators/common.h"

namespace tenon::onnx {
namespace {

void lower_matmul(Lowering& n) {
  require_same_type(n, {n.input(0), n.input(1)});
  n.set_output(n.matmul(n.input(0), n.input(1)));
}

void lower_gemm(Lowering& n) {
  const auto matrix = [&](int index, std::string_view transposed) {
    shape_of_rank(n, n.input(index), 2, 2);
    return n.flag(transposed) ? n.transpose(n.input(index), {1, 0}) : n.input(index);
  };
  const ValueId a = matrix(0, "transA"), b = matrix(1, "transB");
  require_same_type(n, {a, b});
  const double alpha = n.real("alpha", 1), beta = n.real("beta", 1);
  std::optional<ValueId> c = n.optional_input(2);
  if (beta == 0) c.reset();

  const Dim columns = n.shape(b)[1];
  if (alpha == 1 && !c) return n.set_output(n.matmul(a, b));
  if (alpha == 1 && beta == 1 && (n.shape(*c) == Shape{columns} || n.shape(*c) == Shape{1, columns}))
    return n.set_output(n.matmul(a, b, n.reshape(*c, {columns})));

  std::vector<ValueId> terms = {n.matmul(a, b)};
  if (c) terms.push_back(with_rank(n, *c, 2));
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

}  // namespace

Operators matrix_operators() {
  static constexpr Operator kRows[] = {
      {"Gemm", 7, lower_gemm},
      {"MatMul", 1, lower_matmul},
  };
  return kRows;
}

}  // namespace tenon::onnx
