#pragma once

#include "onnx/operators/common.h"

namespace tenon::onnx {

/// [batch, length, heads * size] -> [batch, heads, length, size].
ValueId split_heads(Lowering& n, ValueId x, int64_t heads);
ValueId merge_heads(Lowering& n, ValueId x);

}  // namespace tenon::onnx
