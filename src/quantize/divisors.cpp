#include "quantize/divisors.h"

#include <algorithm>
#include <cmath>

#include "base/arithmetic.h"

namespace tenon::quantization {
namespace {

/// Calls `body(input channel, output channel, weight)` for each weight.
template <class Body>
void for_each_weight(const LayerWeights& layer, Body body) {
  const Tensor weights = convert(layer.values, DType::kF32);
  const float* next = weights.elements<float>().data();
  const int64_t rows = weights.shape()[0], columns = weights.shape()[1], taps = weights.count() / rows / columns;
  for (int64_t row = 0; row < rows; ++row)
    for (int64_t column = 0; column < columns; ++column)
      for (int64_t tap = 0; tap < taps; ++tap)
        body(layer.input_axis == 0 ? row : column, layer.input_axis == 0 ? column : row, double{*next++});
}

/// Channels that are dead do not count.
double median_of(Channels values) {
  std::erase(values, 0);
  if (values.empty()) return 0;
  const auto middle = values.begin() + std::ssize(values) / 2;
  std::ranges::nth_element(values, middle);
  return *middle;
}

/// From rounding both operands, in units that do not depend on the divisors.
double expected_error(const ChannelSizes& input, std::span<const LayerWeights> layers, bool per_channel,
                      const Channels& divisors) {
  double largest = 0, energy = 0, total = 0;
  for (size_t channel = 0; channel < divisors.size(); ++channel) {
    largest = std::max(largest, input.largest[channel] / divisors[channel]);
    energy += input.energy[channel] / (divisors[channel] * divisors[channel]);
  }
  for (const LayerWeights& layer : layers) {
    Channels peaks(layer.values.shape()[1 - layer.input_axis]);
    double weight_energy = 0;
    for_each_weight(layer, [&](int64_t channel, int64_t output, double weight) {
      const double square = weight * divisors[channel] * weight * divisors[channel];
      weight_energy += square;
      peaks[output] = std::max(peaks[output], square);
    });
    if (!per_channel) peaks.assign(peaks.size(), std::ranges::max(peaks));
    const auto taps = static_cast<double>(element_count(std::span(layer.values.shape()).subspan(2)));
    total += largest * largest * weight_energy;
    for (const double peak : peaks) total += peak * energy * taps;
  }
  return total;
}

}  // namespace

Channels best_divisors(const ChannelSizes& input, std::span<const LayerWeights> layers, bool per_channel, double gain) {
  // A channel's weights may be zero, or next to it.
  constexpr double kLeastWeight = 0.01;
  const size_t count = input.largest.size();
  Channels weight_peaks(count), best;
  for (const LayerWeights& layer : layers) {
    for_each_weight(layer, [&](int64_t channel, int64_t, double weight) {
      weight_peaks[channel] = std::max(weight_peaks[channel], std::abs(weight));
    });
  }
  const double typical = median_of(input.largest), typical_weight = median_of(weight_peaks);
  if (!(typical > 0 && typical_weight > 0)) return {};
  double least_error = expected_error(input, layers, per_channel, Channels(count, 1)) / gain;
  for (const double strength : {0.3, 0.5, 0.65, 0.8, 1.0}) {
    Channels divisors(count);
    // A channel that was quiet on the samples may not always be, so none is enlarged for that.
    for (size_t i = 0; i < count; ++i) {
      divisors[i] = std::pow(std::max(input.largest[i] / typical, 1.0), strength) /
                    std::pow(std::max(weight_peaks[i] / typical_weight, kLeastWeight), 1 - strength);
    }
    const double error = expected_error(input, layers, per_channel, divisors);
    if (error < least_error) least_error = error, best = divisors;
  }
  return best;
}

Tensor scale_along(const Tensor& tensor, int axis, const Channels& factors) {
  std::vector<double> values = to_doubles(tensor);
  const int64_t inner = element_count(std::span(tensor.shape()).subspan(axis + 1));
  for (auto next = values.begin(); next != values.end();)
    for (const double factor : factors)
      for (int64_t i = 0; i < inner; ++i) *next++ *= factor;
  return tensor_from_doubles(tensor.dtype(), tensor.shape(), values);
}

}  // namespace tenon::quantization
