// Operators that ONNX Runtime had before the standard took them over, or before it allowed their types.
#include "onnx/operators/microsoft/parts.h"

namespace tenon::onnx::microsoft {
namespace {

void lower_as_standard(Lowering& n, const std::string& type, int64_t opset, const Attributes& attributes = {}) {
  Operands inputs;
  for (int input = 0; input < n.input_count(); ++input) inputs.push_back(n.given(input));
  n.set_output(n.standard(type, inputs, attributes, opset));
}

void lower_early_dequantize(Lowering& n) { lower_as_standard(n, "DequantizeLinear", 21, n.passed_on({"axis"})); }
void lower_early_gather_nd(Lowering& n) { lower_as_standard(n, "GatherND", 11); }
void lower_early_trilu(Lowering& n) { lower_as_standard(n, "Trilu", 14, n.passed_on({"upper"})); }

void lower_early_grid_sample(Lowering& n) {
  lower_as_standard(n, "GridSample", 16, n.passed_on({"align_corners", "mode", "padding_mode"}));
}

/// Its output may have 4 bits, which `standard` cannot give.
void lower_early_quantize(Lowering& n) { find_operator({.type = "QuantizeLinear"}, kNewestOpset)->lower(n); }

}  // namespace

Operators forerunner_operators() {
  static constexpr Operator kRows[] = {
      {"com.microsoft.DequantizeLinear", 1, lower_early_dequantize},
      {"com.microsoft.GatherND", 1, lower_early_gather_nd},
      {"com.microsoft.GridSample", 1, lower_early_grid_sample},
      {"com.microsoft.QuantizeLinear", 1, lower_early_quantize},
      {"com.microsoft.Trilu", 1, lower_early_trilu},
  };
  return kRows;
}

}  // namespace tenon::onnx::microsoft
