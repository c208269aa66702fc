#include "onnx/operators/microsoft/parts.h"

#include <algorithm>

namespace tenon::onnx::microsoft {

ValueId plus_input(Lowering& n, ValueId x, int bias) {
  if (!n.has_input(bias)) return x;
  const ValueId term = n.input(bias);
  require(broadcast_shapes(n.shape(x), n.shape(term)) == n.shape(x), "input {} has the shape {}, which does not fit {}",
          bias, to_string(n.shape(term)), to_string(n.shape(x)));
  return n.elementwise({x, term}, [](Exprs e) { return e[0] + e[1]; });
}

ValueId channels_first(Lowering& n, ValueId x) {
  Axes perm = axis_range(0, static_cast<int>(shape_of_rank(n, x, 3).size()));
  std::rotate(perm.begin() + 1, perm.end() - 1, perm.end());
  return n.transpose(x, perm);
}

ValueId in_layout(Lowering& n, ValueId x, bool channels_last, const std::function<ValueId(ValueId)>& operation) {
  if (!channels_last) return operation(x);
  const ValueId y = operation(channels_first(n, x));
  Axes perm = axis_range(0, n.rank(y));
  std::rotate(perm.begin() + 1, perm.begin() + 2, perm.end());
  return n.transpose(y, perm);
}

Attributes conv_attributes(Lowering& n) {
  return n.passed_on({"auto_pad", "dilations", "group", "kernel_shape", "pads", "strides"});
}

ValueId real_values(Lowering& n, ValueId steps, int scale, int zero, int64_t axis) {
  return n.standard("DequantizeLinear", {steps, n.input(scale), n.given(zero)}, {{"axis", axis}});
}

}  // namespace tenon::onnx::microsoft
