// Activations, with the biases and gates that ONNX Runtime's optimisers join to them.
#include "onnx/operators/microsoft/parts.h"

namespace tenon::onnx::microsoft {
namespace {

ValueId gelu_of(Lowering& n, ValueId x, const std::string& approximation) {
  return n.standard("Gelu", {x}, {{"approximate", approximation}});
}

void lower_plain_gelu(Lowering& n) { n.set_output(gelu_of(n, n.input(0), "none")); }
void lower_bias_gelu(Lowering& n) { n.set_output(gelu_of(n, plus_input(n, n.input(0), 1), "none")); }
void lower_fast_gelu(Lowering& n) { n.set_output(gelu_of(n, plus_input(n, n.input(0), 1), "tanh")); }

void lower_gemm_fast_gelu(Lowering& n) {
  n.set_output(gelu_of(n, plus_input(n, n.standard("MatMul", {n.input(0), n.input(1)}), 2), "tanh"));
}

void lower_quick_gelu(Lowering& n) {
  n.set_output(n.standard("Swish", {n.input(0)}, {{"alpha", static_cast<float>(n.real("alpha", 1.702F))}}));
}

std::vector<ValueId> halves_of(Lowering& n, ValueId x) {
  const Dim half = floor_div(shape_of_rank(n, x, 1).back(), 2);
  return split(n, x, n.rank(x) - 1, {half, half});
}

void lower_bias_split_gelu(Lowering& n) {
  const std::vector<ValueId> halves = halves_of(n, plus_input(n, n.input(0), 1));
  n.set_output(n.standard("GeGLU", {halves[1], halves[0]}));
}

void lower_clamped_swiglu(Lowering& n) {
  const double limit = n.real("limit", 0), alpha = n.real("activation_alpha", 1), beta = n.real("activation_beta", 0);
  const bool rounds = n.flag("round_activation");
  const DType dtype = n.dtype(n.input(0));
  n.set_output(
      n.elementwise(n.has_input(1) ? std::vector{n.input(0), n.input(1)} : halves_of(n, n.input(0)), [&](Exprs e) {
        const Expr gate = limit > 0 ? min(e[0], e[0].like(limit)) : e[0];
        const Expr up = limit > 0 ? min(max(e[1], e[1].like(-limit)), e[1].like(limit)) : e[1];
        const Expr opened = gate * apply(ScalarOp::kSigmoid, gate * gate.like(alpha));
        return (rounds ? cast(opened, dtype) : opened) * (beta != 0 ? up + up.like(beta) : up);
      }));
}

void lower_scaled_silu(Lowering& n) {
  const ValueId x = n.input(0), fallback = filled(n, computed_type(n.dtype(x)), {}, n.real("alpha", 1));
  const ValueId scale = n.has_input(1) ? to_scalar(n, n.input(1)) : fallback;
  n.set_output(n.standard("Swish", {n.elementwise({x, scale}, [](Exprs e) { return e[0] * e[1]; })}));
}

void lower_gated_add(Lowering& n) {
  ValueId gate = n.input(2);
  if (n.has_input(3)) gate = n.standard("Sigmoid", {n.matmul(gate, n.input(3))});
  n.set_output(n.elementwise({n.input(0), n.input(1), gate}, [](Exprs e) { return e[0] + e[1] * e[2]; }));
}

void lower_bias_add(Lowering& n) { n.set_output(plus_input(n, plus_input(n, n.input(0), 1), 2)); }

/// The bias has fewer rows than the data. Each serves neighbouring rows, or they serve in turn.
void lower_bias_softmax(Lowering& n) {
  const Shape shape = n.shape(n.input(0));
  const Dim length = product(sub_shape(shape, to_axis(n.integer("axis", 1), n.rank(n.input(0)))));
  const Dim count = product(n.shape(n.input(1))), rows = floor_div(count, length),
            repeats = floor_div(product(shape), count);
  const bool is_inner = n.required<int64_t>("is_inner_broadcast") != 0;
  const auto by_row = [&](int input, const Dim& times) {
    return n.reshape(n.input(input), is_inner ? Shape{rows, times, length} : Shape{times, rows, length});
  };
  const ValueId scores = by_row(0, repeats);
  n.set_output(n.reshape(n.softmax(combine(n, ScalarOp::kAdd, scores, by_row(1, 1)), 2), shape));
}

}  // namespace

Operators activation_operators() {
  static constexpr Operator kRows[] = {
      {"com.microsoft.BiasAdd", 1, lower_bias_add},         {"com.microsoft.BiasGelu", 1, lower_bias_gelu},
      {"com.microsoft.BiasSoftmax", 1, lower_bias_softmax}, {"com.microsoft.BiasSplitGelu", 1, lower_bias_split_gelu},
      {"com.microsoft.FastGelu", 1, lower_fast_gelu},       {"com.microsoft.GatedAdd", 1, lower_gated_add},
      {"com.microsoft.Gelu", 1, lower_plain_gelu},          {"com.microsoft.GemmFastGelu", 1, lower_gemm_fast_gelu},
      {"com.microsoft.QuickGelu", 1, lower_quick_gelu},     {"com.microsoft.ScaledSiLU", 1, lower_scaled_silu},
      {"com.microsoft.SwiGLU", 1, lower_clamped_swiglu},
  };
  return kRows;
}

}  // namespace tenon::onnx::microsoft
