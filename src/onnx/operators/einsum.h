#pragma once

#include "onnx/lowering.h"

namespace tenon::onnx {

/// NumPy's einsum, as matrix products from left to right.
ValueId einsum(Lowering& n, std::string equation, const std::vector<ValueId>& operands);

}  // namespace tenon::onnx
