// Nearest upsampling by whole factors, as a map spells it.
#pragma once

#include <optional>
#include <vector>

#include "ir/expr.h"

namespace tenon {

/// By axis: how often `read` repeats each element of a tensor of shape `from` to fill `to`. Nothing unless it is a
/// Fetch that does just that, and more than once along some axis.
std::optional<std::vector<int64_t>> repeats_of(const Expr& read, const Shape& from, const Shape& to);
/// The Fetch that does so.
Expr repeating_fetch(int input, DType dtype, const std::vector<int64_t>& repeats);

struct Upsampled {
  Expr value;  ///< With a plain read of the input, at its own size, in place of the Fetch.
  std::vector<int64_t> repeats;
};
/// Nothing unless the expression reads `input` only so, and looks at its position for nothing else.
std::optional<Upsampled> before_upsampling(const Expr& expr, int input, const Shape& from, const Shape& to);

}  // namespace tenon
