// The values that eight bits stand for.
#pragma once

#include "base/tensor.h"

namespace tenon::quantization {

/// value = (stored - zero_point) * scale, as in ONNX's DequantizeLinear.
struct Grid {
  DType dtype = DType::kI8;  ///< int8, uint8 or float8. Only uint8 has a zero point.
  float scale = 1;
  int zero_point = 0;

  /// The ends, in units of the scale.
  double lowest() const;
  double highest() const;
  friend bool operator==(const Grid&, const Grid&) = default;
};

/// The finest grid of the type that reaches from `low` to `high`, which lie on either side of zero. Its scale is a
/// positive value of `scale_type`.
Grid grid_for(double low, double high, DType dtype, DType scale_type);

struct QuantizedWeights {
  Tensor stored;  ///< int8 or float8.
  Tensor scales;  ///< Of the weights' type: a scalar, or one for each index of `axis`.
  std::optional<int> axis;

  Tensor dequantized() const;
};

/// Symmetric, with one scale for all if there is no `axis`. `least_scales` is empty, or has one for each index.
QuantizedWeights quantize_weights(const Tensor& weights, DType dtype, std::optional<int> axis,
                                  std::span<const double> least_scales = {});

}  // namespace tenon::quantization
