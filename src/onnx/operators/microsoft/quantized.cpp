// The QOperator format and dynamic quantisation. Each operator is written out as the float one between its
// dequantisations and its quantisation, which is the form that the compiler turns into 8-bit kernels.
#include "onnx/operators/microsoft/parts.h"

namespace tenon::onnx::microsoft {
namespace {

/// The input `index`, whose scale and zero point follow it.
ValueId real_input(Lowering& n, int index) { return real_values(n, n.input(index), index + 1, index + 2); }

/// By the input `scale` and the zero point after it. Without one, the output has the type of the input `like`.
void set_quantized(Lowering& n, ValueId y, int scale, int like = 0) {
  const ValueId zero = n.has_input(scale + 1) ? n.input(scale + 1) : integer_scalar(n, n.dtype(n.input(like)), 0);
  n.set_output(n.standard("QuantizeLinear", {y, n.input(scale), zero}));
}

template <ScalarOp kOp>
void lower_binary(Lowering& n) {
  const ValueId a = real_input(n, 0);
  set_quantized(n, combine(n, kOp, a, real_input(n, 3)), 6);
}

void lower_as(Lowering& n, const std::string& type, const Attributes& attributes = {}, int64_t opset = kNewestOpset) {
  set_quantized(n, n.standard(type, {real_input(n, 0)}, attributes, opset), 3);
}

void lower_sigmoid(Lowering& n) { lower_as(n, "Sigmoid"); }
void lower_leaky(Lowering& n) { lower_as(n, "LeakyRelu", n.passed_on({"alpha"})); }
void lower_reduce_mean(Lowering& n) { lower_as(n, "ReduceMean", n.passed_on({"axes", "keepdims"}), 13); }

void lower_linear_softmax(Lowering& n) {
  lower_as(n, "Softmax", {{"axis", n.integer("axis", -1)}}, n.required<int64_t>("opset") < 13 ? 11 : 13);
}

void lower_pool_as(Lowering& n, const std::string& type, const Attributes& attributes) {
  const auto pool = [&](ValueId x) { return n.standard(type, {x}, attributes); };
  set_quantized(n, in_layout(n, real_input(n, 0), n.flag("channels_last"), pool), 3);
}

void lower_global_pool(Lowering& n) { lower_pool_as(n, "GlobalAveragePool", {}); }

void lower_mean_pool(Lowering& n) {
  lower_pool_as(n, "AveragePool",
                n.passed_on({"auto_pad", "ceil_mode", "count_include_pad", "kernel_shape", "pads", "strides"}));
}

void lower_nhwc_max_pool(Lowering& n) {
  const Attributes attributes = n.passed_on({"auto_pad", "ceil_mode", "dilations", "kernel_shape", "pads", "strides"});
  n.set_output(in_layout(n, n.input(0), true, [&](ValueId x) { return n.standard("MaxPool", {x}, attributes); }));
}

void lower_linear_concat(Lowering& n) {
  Operands parts = {real_input(n, 2)};
  for (int input = 5; input < n.input_count(); input += 3) parts.emplace_back(real_input(n, input));
  set_quantized(n, n.standard("Concat", parts, n.passed_on({"axis"})), 0, 2);
}

void lower_linear_where(Lowering& n) {
  set_quantized(n, n.standard("Where", {n.input(0), real_input(n, 1), real_input(n, 4)}), 7, 1);
}

void lower_linear_conv(Lowering& n) {
  n.set_output(in_layout(n, n.input(0), n.flag("channels_last"), [&](ValueId x) {
    Operands inputs = {x};
    for (int input = 1; input <= 8; ++input) inputs.push_back(n.given(input));
    return n.standard("QLinearConv", inputs, conv_attributes(n));
  }));
}

void lower_quantized_gemm(Lowering& n) {
  Operands inputs = {real_input(n, 0), real_values(n, n.input(3), 4, 5, n.flag("transB") ? 0 : 1)};
  // The bias counts steps of the product, so alpha scales it too.
  if (n.has_input(6))
    inputs.emplace_back(n.elementwise({n.input(6), to_scalar(n, n.input(1)), n.input(4)},
                                      [](Exprs e) { return cast(e[0], e[1].type()) * (e[1] * e[2]); }));
  Attributes attributes = n.passed_on({"alpha", "transA", "transB"});
  attributes["beta"] = static_cast<float>(n.real("alpha", 1));
  const ValueId y = n.standard("Gemm", inputs, attributes);
  if (!n.has_input(7)) return n.set_output(y);
  set_quantized(n, y, 7);
}

struct Factor {
  ValueId steps, scale;
  std::optional<ValueId> zero;
};

ValueId dequantized_product(Lowering& n, const Factor& a, const Factor& b) {
  std::vector<ValueId> late;
  const auto real = [&](const Factor& x, bool has_columns) {
    const auto is_plain = [&](ValueId given) {
      return product(n.shape(given)) == 1 || (has_columns && n.shape(given) == Shape{n.shape(x.steps).back()});
    };
    const Operand zero = x.zero ? *x.zero : Operand();
    if (is_plain(x.scale) && (!x.zero || is_plain(*x.zero)))
      return n.standard("DequantizeLinear", {x.steps, x.scale, zero}, {{"axis", int64_t{-1}}});
    // The optimiser takes any factor of the product for a scale.
    late.push_back(x.scale);
    const ValueId steps = n.cast(x.steps, DType::kF32);
    return x.zero ? combine(n, ScalarOp::kSubtract, steps, n.cast(*x.zero, DType::kF32)) : steps;
  };
  shape_of_rank(n, b.steps, 1);
  const ValueId left = real(a, false);
  ValueId y = n.matmul(left, real(b, true));
  for (const ValueId scale : late) y = n.elementwise({y, scale}, [](Exprs e) { return e[0] * e[1]; });
  return n.cast(y, n.dtype(b.scale));
}

void lower_matmul_to_float(Lowering& n) {
  const Factor a = {n.input(0), n.input(2), n.optional_input(4)}, b = {n.input(1), n.input(3), n.optional_input(5)};
  n.set_output(plus_input(n, dequantized_product(n, a, b), 6));
}

void lower_dynamic_matmul(Lowering& n) {
  const std::vector<ValueId> a = n.standard_outputs(3, "DynamicQuantizeLinear", {n.input(0)});
  n.set_output(
      plus_input(n, dequantized_product(n, {a[0], a[1], a[2]}, {n.input(1), n.input(2), n.optional_input(3)}), 4));
}

void lower_dynamic_lstm(Lowering& n) {
  Operands inputs;
  for (int input = 0; input < 8; ++input) inputs.push_back(n.given(input));
  for (const int i : {1, 2}) {
    // The weights are [directions, inputs, gates], with a scale for each direction or for each of its gates.
    const auto spread = [&](int input) {
      const Shape given = shape_of_rank(n, n.input(input), 0, 2);
      return n.reshape(n.input(input), {given.empty() ? 1 : given[0], 1, given.size() == 2 ? given[1] : 1});
    };
    inputs[i] = swap_last_axes(n, n.elementwise({n.input(i), spread(6 + 2 * i), spread(7 + 2 * i)}, [](Exprs e) {
      return (cast(e[0], e[1].type()) - cast(e[2], e[1].type())) * e[1];
    }));
  }
  const std::vector<ValueId> y = n.standard_outputs(3, "LSTM", inputs,
                                                    n.passed_on({"activation_alpha", "activation_beta", "activations",
                                                                 "clip", "direction", "hidden_size", "input_forget"}));
  set_outputs(n, {y.begin(), y.end()});
}

}  // namespace

Operators quantized_operators() {
  static constexpr Operator kRows[] = {
      {"com.microsoft.DynamicQuantizeLSTM", 1, lower_dynamic_lstm,
       "Its input and its states are not rounded to 8 bits."},
      {"com.microsoft.DynamicQuantizeMatMul", 1, lower_dynamic_matmul},
      {"com.microsoft.MatMulIntegerToFloat", 1, lower_matmul_to_float},
      {"com.microsoft.NhwcMaxPool", 1, lower_nhwc_max_pool},
      {"com.microsoft.QGemm", 1, lower_quantized_gemm},
      {"com.microsoft.QLinearAdd", 1, lower_binary<ScalarOp::kAdd>},
      {"com.microsoft.QLinearAveragePool", 1, lower_mean_pool},
      {"com.microsoft.QLinearConcat", 1, lower_linear_concat},
      {"com.microsoft.QLinearConv", 1, lower_linear_conv, "Slow unless its weights are constants."},
      {"com.microsoft.QLinearGlobalAveragePool", 1, lower_global_pool},
      {"com.microsoft.QLinearLeakyRelu", 1, lower_leaky},
      {"com.microsoft.QLinearMul", 1, lower_binary<ScalarOp::kMultiply>},
      {"com.microsoft.QLinearReduceMean", 1, lower_reduce_mean},
      {"com.microsoft.QLinearSigmoid", 1, lower_sigmoid},
      {"com.microsoft.QLinearSoftmax", 1, lower_linear_softmax},
      {"com.microsoft.QLinearWhere", 1, lower_linear_where},
  };
  return kRows;
}

}  // namespace tenon::onnx::microsoft
