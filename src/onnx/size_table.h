// Sizes that are worked out in floats round in ways that no algebra follows, so they are tried at every value.
#pragma once

#include <optional>
#include <span>

#include "ir/expr.h"

namespace tenon::onnx {

struct SizeTable {
  int64_t least = 0;
  int64_t typical = 0;
  int64_t most = 0;
  /// Set if some floor((a * size + b) / c) gives the same for all values of the symbols.
  std::optional<Dim> exactly;
};

/// For an int64 expression that reads no input. Nothing if its symbols have too many values between them.
std::optional<SizeTable> tabulate(const Expr& expr, std::span<const Symbol> symbols);

}  // namespace tenon::onnx
