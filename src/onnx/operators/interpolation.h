// Reading a tensor between its elements.
#pragma once

#include <optional>

#include "onnx/operators/common.h"

namespace tenon::onnx {

/// One element's share, along one axis, of an interpolated value.
struct Tap {
  Expr index;
  std::optional<Expr> weight;  ///< 1 if absent.
  std::optional<Expr> exists;  ///< Where it is false, the element reads as 0.
  bool is_never_zero = false;  ///< Said of the weight, which then needs no test.
};
using Taps = std::vector<Tap>;

/// The type that positions and weights are computed in, for elements of `dtype`.
DType weight_type(DType dtype);

/// A size as a number of the same type as `like`.
Expr real_size(const Dim& size, const Expr& like);

Taps linear_taps(const Expr& at);
/// Keys' cubic convolution kernel, with the parameter `a`.
Expr cubic_weight(const Expr& offset, double a);
Taps cubic_taps(const Expr& at, double a);

/// One tap for each of the output's axes from `first` up to `end`, at the output element's own position.
std::vector<Taps> own_position(int first, int end);

/// The weighted sum over every combination of one tap per axis of the map's first input. A sum has the weights' type.
Expr interpolate(DType stored, const std::vector<Taps>& axes);

}  // namespace tenon::onnx
