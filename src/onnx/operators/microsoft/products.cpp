// Convolutions and matrix products that were joined to their activations and transposes.
#include <algorithm>

#include "onnx/operators/microsoft/parts.h"

namespace tenon::onnx::microsoft {
namespace {

/// The convolution's activation, whose parameters come as one list.
ValueId conv_activation(Lowering& n, ValueId x) {
  const std::string type =
      n.choice("activation", {"None", "Relu", "Tanh", "Sigmoid", "HardSwish", "LeakyRelu", "HardSigmoid", "Clip"});
  const auto values = n.attribute<std::vector<float>>("activation_params").value_or(std::vector<float>());
  std::vector<std::string> names;
  if (type == "LeakyRelu") names = {"alpha"};
  if (type == "HardSigmoid") names = {"alpha", "beta"};
  if (type == "Clip") names = {"min", "max"};
  require(values.size() == names.size(), "activation_params has {} entries, but {} takes {}", values.size(), type,
          names.size());
  Attributes attributes;
  for (size_t i = 0; i < names.size(); ++i) attributes[names[i]] = values[i];
  // Until opset 11, Clip's bounds were attributes.
  return type == "None" ? x : n.standard(type, {x}, attributes, type == "Clip" ? 6 : kNewestOpset);
}

ValueId convolve_input(Lowering& n, ValueId weights, bool channels_last) {
  return in_layout(n, n.input(0), channels_last,
                   [&](ValueId x) { return n.standard("Conv", {x, weights, n.given(2)}, conv_attributes(n)); });
}

template <bool kChannelsLast>
void lower_fused_conv(Lowering& n) {
  n.set_output(conv_activation(n, plus_input(n, convolve_input(n, n.input(1), kChannelsLast), 3)));
}

/// Unlike NhwcFusedConv, it has the channels last in its weights too.
void lower_nhwc_conv(Lowering& n) { n.set_output(convolve_input(n, channels_first(n, n.input(1)), true)); }

/// A matrix product's activation, whose attributes have a prefix.
ValueId product_activation(Lowering& n, ValueId x) {
  const std::string type = n.choice(
      "activation", {"None", "Elu", "HardSigmoid", "HardSwish", "LeakyRelu", "ParametricSoftplus", "Relu", "ScaledTanh",
                     "Selu", "Sigmoid", "Softmax", "Softplus", "Softsign", "Tanh", "ThresholdedRelu"});
  if (type == "None") return x;
  Attributes attributes;
  for (const auto& [name, value] :
       n.passed_on({"activation_alpha", "activation_beta", "activation_gamma", "activation_axis"}))
    attributes[name.substr(name.find('_') + 1)] = value;
  return n.standard(type, {x}, attributes);
}

void lower_fused_gemm(Lowering& n) {
  const Attributes attributes = n.passed_on({"alpha", "beta", "transA", "transB"});
  n.set_output(product_activation(n, n.standard("Gemm", {n.input(0), n.input(1), n.given(2)}, attributes)));
}

ValueId transposed_product(Lowering& n) {
  const auto operand = [&](int input, const std::string& letter) {
    const ValueId x = n.input(input);
    const bool moves_batch = n.flag("transBatch" + letter), swaps = n.flag("trans" + letter);
    if (n.rank(x) < 2) return x;
    Axes perm = axis_range(0, n.rank(x));
    if (moves_batch) std::rotate(perm.begin(), perm.begin() + 1, perm.end() - 1);
    if (swaps) std::swap(perm[perm.size() - 2], perm.back());
    return n.transpose(x, perm);
  };
  const ValueId y = n.standard("MatMul", {operand(0, "A"), operand(1, "B")});
  const double alpha = n.real("alpha", 1);
  return alpha == 1 ? y : n.elementwise({y}, [&](Exprs e) { return e[0] * e[0].like(alpha); });
}

void lower_fused_matmul(Lowering& n) { n.set_output(transposed_product(n)); }
void lower_activated_matmul(Lowering& n) { n.set_output(product_activation(n, transposed_product(n))); }

}  // namespace

Operators product_operators() {
  static constexpr Operator kRows[] = {
      {"com.microsoft.FusedConv", 1, lower_fused_conv<false>},
      {"com.microsoft.FusedGemm", 1, lower_fused_gemm},
      {"com.microsoft.FusedMatMul", 1, lower_fused_matmul},
      {"com.microsoft.FusedMatMulActivation", 1, lower_activated_matmul},
      {"com.microsoft.NhwcConv", 1, lower_nhwc_conv},
      {"com.microsoft.NhwcFusedConv", 1, lower_fused_conv<true>},
      {"com.microsoft.TransposeMatMul", 1, lower_fused_matmul},
  };
  return kRows;
}

}  // namespace tenon::onnx::microsoft
