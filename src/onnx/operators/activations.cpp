#include "onnx/operators/activations.h"

#include <numbers>

#include "onnx/operators/common.h"

namespace tenon::onnx {

Expr relu(const Expr& x) { return max(x, x.like(0)); }
Expr leaky_relu(const Expr& x, const Expr& slope) { return select(x < x.like(0), x * slope, x); }
Expr thresholded_relu(const Expr& x, double alpha) { return select(x.like(alpha) < x, x, x.like(0)); }
Expr hard_sigmoid(const Expr& x, double alpha, double beta) {
  return min(relu(x * x.like(alpha) + x.like(beta)), x.like(1));
}
Expr elu(const Expr& x, double alpha) { return select(x < x.like(0), x.like(alpha) * apply(ScalarOp::kExpm1, x), x); }
Expr softsign(const Expr& x) { return x / (x.like(1) + abs(x)); }
// log(1 + exp(x)), in a form that cannot overflow.
Expr softplus(const Expr& x) { return relu(x) + apply(ScalarOp::kLog1p, exp(-abs(x))); }

namespace {

Expr swish(const Expr& x, double alpha) { return x * apply(ScalarOp::kSigmoid, alpha == 1 ? x : x * x.like(alpha)); }

Expr gelu(const Expr& x, bool approximate) {
  constexpr double kRootHalf = std::numbers::sqrt2 / 2, kRootTwoOverPi = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  const Expr curve = approximate ? apply(ScalarOp::kTanh, x.like(kRootTwoOverPi) * (x + x.like(0.044715) * x * x * x))
                                 : apply(ScalarOp::kErf, x * x.like(kRootHalf));
  return x * x.like(0.5) * (x.like(1) + curve);
}

bool is_approximate(Lowering& n) { return n.choice("approximate", {"none", "tanh"}) == "tanh"; }

void lower_relu(Lowering& n) { lower_unary(n, relu); }
void lower_softsign(Lowering& n) { lower_unary(n, softsign); }
void lower_softplus(Lowering& n) { lower_unary(n, softplus); }

void lower_leaky_relu(Lowering& n) {
  lower_unary(n, [&](const Expr& x) { return leaky_relu(x, x.like(n.real("alpha", 0.01F))); });
}

void lower_prelu(Lowering& n) {
  n.set_output(n.elementwise({n.input(0), n.input(1)}, [](Exprs x) { return leaky_relu(x[0], x[1]); }));
}

void lower_thresholded_relu(Lowering& n) {
  lower_unary(n, [&](const Expr& x) { return thresholded_relu(x, n.real("alpha", 1)); });
}

void lower_hard_sigmoid(Lowering& n) {
  lower_unary(n, [&](const Expr& x) { return hard_sigmoid(x, n.real("alpha", 0.2F), n.real("beta", 0.5F)); });
}

void lower_hard_swish(Lowering& n) {
  lower_unary(n, [](const Expr& x) { return x * hard_sigmoid(x, 1.0 / 6, 0.5); });
}

void lower_elu(Lowering& n) {
  lower_unary(n, [&](const Expr& x) { return elu(x, n.real("alpha", 1)); });
}

void lower_selu(Lowering& n) {
  const double alpha = n.real("alpha", 1.67326319F), gamma = n.real("gamma", 1.05070102F);
  lower_unary(n, [&](const Expr& x) { return x.like(gamma) * elu(x, alpha); });
}

void lower_celu(Lowering& n) {
  lower_unary(n, [&](const Expr& x) {
    const Expr alpha = x.like(n.real("alpha", 1));
    return relu(x) + min(x.like(0), alpha * apply(ScalarOp::kExpm1, x / alpha));
  });
}

void lower_gelu(Lowering& n) {
  lower_unary(n, [&](const Expr& x) { return gelu(x, is_approximate(n)); });
}

void lower_mish(Lowering& n) {
  lower_unary(n, [](const Expr& x) { return x * apply(ScalarOp::kTanh, softplus(x)); });
}

void lower_swish(Lowering& n) {
  lower_unary(n, [&](const Expr& x) { return swish(x, n.real("alpha", 1)); });
}

void lower_geglu(Lowering& n) {
  n.set_output(n.elementwise({n.input(0), n.input(1)}, [&](Exprs x) { return gelu(x[0], is_approximate(n)) * x[1]; }));
}

void lower_swiglu(Lowering& n) {
  n.set_output(
      n.elementwise({n.input(0), n.input(1)}, [&](Exprs x) { return swish(x[0], n.real("alpha", 1)) * x[1]; }));
}

void lower_shrink(Lowering& n) {
  const double bias = n.real("bias", 0), limit = n.real("lambd", 0.5F);
  lower_unary(n, [&](const Expr& stored) {
    const Expr x = is_float(stored.type()) ? stored : cast(stored, DType::kF64);
    const Expr above = select(x.like(limit) < x, x - x.like(bias), x.like(0));
    return cast(select(x < x.like(-limit), x + x.like(bias), above), stored.type());
  });
}

}  // namespace

Operators activation_operators() {
  static constexpr Operator kRows[] = {
      {"Celu", 12, lower_celu},
      {"Elu", 6, lower_elu},
      {"GeGLU", 29, lower_geglu},
      {"Gelu", 20, lower_gelu},
      {"HardSigmoid", 6, lower_hard_sigmoid},
      {"HardSwish", 14, lower_hard_swish},
      {"LeakyRelu", 6, lower_leaky_relu},
      {"Mish", 18, lower_mish},
      {"PRelu", 7, lower_prelu},
      {"Relu", 6, lower_relu},
      {"Selu", 6, lower_selu},
      {"Shrink", 9, lower_shrink},
      {"Softplus", 1, lower_softplus},
      {"Softsign", 1, lower_softsign},
      {"SwiGLU", 28, lower_swiglu},
      {"Swish", 24, lower_swish},
      {"ThresholdedRelu", 1, lower_thresholded_relu},
  };
  return kRows;
}

}  // namespace tenon::onnx
