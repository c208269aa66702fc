#include "quantize/grid.h"

#include <algorithm>
#include <cmath>

#include "base/arithmetic.h"

namespace tenon::quantization {
namespace {

constexpr double kLargestFloat8 = 448;

/// The least value of the type that is no smaller, and whose reciprocal is finite in float32.
float representable(double scale, DType dtype) {
  scale = std::max(scale, 0x1p-100);
  if (dtype == DType::kF32) return static_cast<float>(scale);
  const double unit =
      dtype == DType::kF16 ? std::max(std::exp2(std::ilogb(scale) - 10), 0x1p-24) : std::exp2(std::ilogb(scale) - 7);
  return static_cast<float>(std::ceil(scale / unit) * unit);
}

/// Calls `body(element, channel)` for each element of a tensor of this shape.
template <class Body>
void for_each_element(const std::vector<int64_t>& shape, std::optional<int> axis, Body body) {
  const int64_t count = element_count(shape), channels = axis ? shape[*axis] : 1;
  const int64_t inner = axis ? element_count(std::span(shape).subspan(*axis + 1)) : count;
  for (int64_t element = 0; element < count;)
    for (int64_t channel = 0; channel < channels; ++channel)
      for (int64_t i = 0; i < inner; ++i) body(element++, channel);
}

}  // namespace

double Grid::lowest() const { return dtype == DType::kU8 ? -zero_point : dtype == DType::kI8 ? -128 : -kLargestFloat8; }
double Grid::highest() const {
  return dtype == DType::kU8 ? 255 - zero_point : dtype == DType::kI8 ? 127 : kLargestFloat8;
}

Grid grid_for(double low, double high, DType dtype, DType scale_type) {
  Grid grid{dtype};
  if (low == high) return grid;
  const double span = dtype == DType::kU8 ? high - low : std::max(-low, high);
  grid.scale = representable(span / grid.highest(), scale_type);
  if (dtype == DType::kU8) grid.zero_point = std::min(static_cast<int>(std::nearbyint(-low / grid.scale)), 255);
  return grid;
}

Tensor QuantizedWeights::dequantized() const {
  Tensor weights = convert(stored, DType::kF32);
  const Tensor factors = convert(scales, DType::kF32);
  float* const values = weights.elements<float>().data();
  const float* const factor = factors.elements<float>().data();
  for_each_element(weights.shape(), axis, [=](int64_t i, int64_t channel) { values[i] *= factor[channel]; });
  return convert(weights, scales.dtype());
}

QuantizedWeights quantize_weights(const Tensor& weights, DType dtype, std::optional<int> axis,
                                  std::span<const double> least_scales) {
  const Tensor wide = convert(weights, DType::kF32);
  const float* const values = wide.elements<float>().data();
  const std::vector<int64_t> scale_shape = axis ? std::vector{weights.shape()[*axis]} : std::vector<int64_t>();
  Tensor scales(DType::kF32, scale_shape);
  float* const scale = scales.elements<float>().data();
  for_each_element(weights.shape(), axis,
                   [=](int64_t i, int64_t channel) { scale[channel] = std::max(scale[channel], std::abs(values[i])); });
  for (int64_t channel = 0; channel < scales.count(); ++channel) {
    const double least = least_scales.empty() ? 0 : least_scales[channel] * Grid{dtype}.highest();
    scale[channel] = grid_for(0, std::max<double>(scale[channel], least), dtype, weights.dtype()).scale;
  }

  Tensor steps = Tensor::uninitialized(DType::kF32, weights.shape());
  float* const step = steps.elements<float>().data();
  const bool is_whole = is_integer(dtype);
  for_each_element(weights.shape(), axis, [=](int64_t i, int64_t channel) {
    step[i] = is_whole ? std::nearbyint(values[i] / scale[channel]) : values[i] / scale[channel];
  });
  return {convert(steps, dtype), convert(scales, weights.dtype()), axis};
}

}  // namespace tenon::quantization
