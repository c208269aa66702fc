// The formulas of quantisation, stated once so that the import can write them and the passes can know them again.
#pragma once

#include <optional>

#include "ir/expr.h"

namespace tenon {

/// The value of `dtype` nearest to the float `x`, with ties to even. It is an integer type of up to 32 bits, or float8.
Expr nearest(const Expr& x, DType dtype);
/// The `x` of an expression that `nearest` made for an 8-bit type.
std::optional<Expr> before_nearest(const Expr& expr);

/// x / scale + zero as `dtype`, with the quotient rounded to `precision`.
Expr quantized(const Expr& x, const Expr& scale, const Expr& zero, DType precision, DType dtype);
/// (steps - zero) * scale in the float type `real`.
Expr dequantized(const Expr& steps, const Expr& scale, const Expr& zero, DType real);

/// A uint8 from a map's uint8 input, whose last axis holds codes of 2, 4 or 8 bits, low bits first. The position counts
/// codes along that axis.
Expr packed_code(int input, std::vector<Expr> position, int bits);
/// Whether a map's expression reads codes that share a byte, or 8-bit ones with a scale for each block.
bool expands_packed_weights(const Expr& expr);

}  // namespace tenon
