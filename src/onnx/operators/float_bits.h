// Between a float and its bits, by exact arithmetic. A NaN keeps neither its sign nor its payload.
#pragma once

#include "ir/expr.h"

namespace tenon::onnx {

/// The bits that `x` has when stored as `dtype`, in the low end of an int64.
Expr bits_of_float(const Expr& x, DType dtype);

/// The `dtype` that the low end of the int64 `bits` holds, in its computed type.
Expr float_from_bits(const Expr& bits, DType dtype);

/// `count` bits of an int64, from bit `first` up.
Expr bit_field(const Expr& bits, const Expr& first, int count);
Expr bit_field(const Expr& bits, int first, int count);

}  // namespace tenon::onnx
