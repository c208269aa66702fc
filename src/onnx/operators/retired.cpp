// Experimental operators that ONNX dropped at opset 10. Old conversions from Core ML, Caffe and CNTK still hold them.
#include "onnx/operators/activations.h"
#include "onnx/operators/common.h"

namespace tenon::onnx {
namespace {

void lower_affine(Lowering& n) {
  lower_unary(n, [&](const Expr& x) { return x * x.like(n.real("alpha", 1)) + x.like(n.real("beta", 0)); });
}

void lower_scale(Lowering& n) {
  lower_unary(n, [&](const Expr& x) { return x * x.like(n.real("scale", 1)); });
}

/// alpha * curve(beta * x)
void lower_stretched(Lowering& n, Expr (*curve)(const Expr&)) {
  const double alpha = n.required<double>("alpha"), beta = n.required<double>("beta");
  lower_unary(n, [&](const Expr& x) { return x.like(alpha) * curve(x * x.like(beta)); });
}

void lower_scaled_tanh(Lowering& n) {
  lower_stretched(n, [](const Expr& x) { return apply(ScalarOp::kTanh, x); });
}

void lower_parametric_softplus(Lowering& n) { lower_stretched(n, softplus); }

void lower_image_scaler(Lowering& n) {
  const ValueId x = n.input(0);
  const Dim channels = shape_of_rank(n, x, 4, 4)[1];
  const std::vector<double> bias = n.attribute<std::vector<double>>("bias").value_or(std::vector<double>());
  if (bias.empty()) return lower_scale(n);
  require(channels == std::ssize(bias), "its bias has {} entries for {} channels", bias.size(), channels.to_string());
  const ValueId shift = n.constant(tensor_from_doubles(computed_type(n.dtype(x)), {1, std::ssize(bias), 1, 1}, bias));
  n.set_output(n.elementwise({x, shift}, [&](Exprs e) { return e[0] * e[0].like(n.real("scale", 1)) + e[1]; }));
}

void lower_crop(Lowering& n) {
  ValueId y = n.input(0);
  const Shape shape = shape_of_rank(n, y, 4, 4);
  const Integers border = n.required<Integers>("border"), size = n.integers("scale").value_or(Integers());
  require(border.size() == 4 && (size.empty() || size.size() == 2),
          "its border must be [left, top, right, bottom], and its scale [height, width]");
  for (const int axis : {2, 3}) {
    const int64_t before = border[3 - axis];
    y = n.slice(y, axis, before, size.empty() ? shape[axis] - before - border[5 - axis] : size[axis - 2]);
  }
  n.set_output(y);
}

void lower_dynamic_slice(Lowering& n) {
  n.set_output(n.standard("Slice", {n.input(0), n.input(1), n.input(2), n.given(3)}));
}

}  // namespace

Operators retired_operators() {
  static constexpr Operator kRows[] = {
      {"Affine", 1, lower_affine},
      {"Crop", 1, lower_crop},
      {"DynamicSlice", 1, lower_dynamic_slice},
      {"ImageScaler", 1, lower_image_scaler},
      {"ParametricSoftplus", 1, lower_parametric_softplus},
      {"Scale", 1, lower_scale},
      {"ScaledTanh", 1, lower_scaled_tanh},
  };
  return kRows;
}

}  // namespace tenon::onnx
