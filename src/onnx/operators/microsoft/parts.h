// What ONNX Runtime's operators of several families share.
#pragma once

#include "onnx/operators/common.h"

namespace tenon::onnx::microsoft {

/// x plus the node's input `bias`, if it has that.
ValueId plus_input(Lowering& n, ValueId x, int bias);

/// `operation`, which takes and gives [N, C, spatial...], on an `x` that may have its channels last. So has the result.
ValueId in_layout(Lowering& n, ValueId x, bool channels_last, const std::function<ValueId(ValueId)>& operation);
/// [N, spatial..., C] -> [N, C, spatial...]
ValueId channels_first(Lowering& n, ValueId x);

/// The attributes of a convolution.
Attributes conv_attributes(Lowering& n);

/// The floats that `steps` stands for, by the node's inputs `scale` and `zero`, which may be lists along `axis`.
ValueId real_values(Lowering& n, ValueId steps, int scale, int zero, int64_t axis = -1);

}  // namespace tenon::onnx::microsoft
