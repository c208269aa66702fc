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

constexpr double square(double x) { return x * x; }

/// One layer's reading of a tensor.
struct Reading {
  const LayerWeights* layer = nullptr;
  Channels reach, variance;
  double steps = 0;        ///< From zero to the end of the input's grid.
  Channels weight_energy;  ///< The sum of the squares of each input channel's weights.
  double signal = 0;       ///< The sum of the outputs' variances, were the inputs independent.
};

Reading reading_of(const ChannelSizes& sizes, const LayerWeights& layer) {
  const size_t count = sizes.largest.size();
  Reading reading{&layer, expected_reach(sizes), Channels(count), sizes.is_signed ? 127.0 : 255.0, Channels(count)};
  for_each_weight(layer, [&](int64_t channel, int64_t, double w) { reading.weight_energy[channel] += square(w); });
  for (size_t i = 0; i < count; ++i) {
    reading.variance[i] = std::max(sizes.energy[i] - square(sizes.mean[i]), 0.0);
    reading.signal += reading.variance[i] * reading.weight_energy[i];
  }
  return reading;
}

/// From rounding both operands. The inputs' means do not count, as the bias can make up for what they cause.
double expected_error(const Reading& reading, bool per_channel, const Channels& divisors) {
  double reach = 0, variance = 0, weight_energy = 0;
  for (size_t i = 0; i < divisors.size(); ++i) {
    reach = std::max(reach, reading.reach[i] / divisors[i]);
    variance += reading.variance[i] / square(divisors[i]);
    weight_energy += reading.weight_energy[i] * square(divisors[i]);
  }
  const LayerWeights& layer = *reading.layer;
  Channels peaks(layer.values.shape()[1 - layer.input_axis]);
  for_each_weight(layer, [&](int64_t channel, int64_t output, double weight) {
    peaks[output] = std::max(peaks[output], std::abs(weight * divisors[channel]));
  });
  if (!per_channel) peaks.assign(peaks.size(), std::ranges::max(peaks));
  const auto taps = static_cast<double>(element_count(std::span(layer.values.shape()).subspan(2)));
  double total = square(reach / reading.steps) * weight_energy;
  for (const double peak : peaks) total += square(peak / 127) * variance * taps;
  // Rounding to whole steps has a variance of a twelfth.
  return total / 12 / reading.signal;
}

/// Each channel's reach as a multiple of the typical one, in the tensor where that is most.
Channels joint_reach(std::span<const RoundedTensor> tensors) {
  Channels joint(tensors.front().sizes.largest.size());
  for (const RoundedTensor& tensor : tensors) {
    const Channels reach = expected_reach(tensor.sizes);
    const double typical = median_of(reach);
    for (size_t i = 0; i < joint.size() && typical > 0; ++i) joint[i] = std::max(joint[i], reach[i] / typical);
  }
  return joint;
}

/// How much an error in each channel, in the units of `joint_reach`, matters to the layers. The typical one has 1.
Channels importance_of(std::span<const Reading> readings) {
  // A channel's weights may be zero, or next to it.
  constexpr double kLeast = 0.01;
  Channels importance(readings.front().reach.size());
  for (const Reading& reading : readings) {
    const double unit = square(median_of(reading.reach)) / reading.signal;
    for (size_t i = 0; i < importance.size(); ++i) importance[i] += reading.weight_energy[i] * unit;
  }
  const double typical = median_of(importance);
  for (double& value : importance) value = std::max(std::sqrt(value / typical), kLeast);
  return importance;
}

/// A channel whose errors matter little gets more room than it needs: that costs next to nothing, and one that was
/// quiet on the samples may not always be.
void widen_where_cheap(Channels& reach, const Channels& importance) {
  constexpr double kLeastShareOfError = 0.7;
  double energy = 0;
  for (size_t i = 0; i < reach.size(); ++i) energy += square(reach[i] * importance[i]);
  const double least = kLeastShareOfError * std::sqrt(energy / static_cast<double>(reach.size()));
  const double most = std::ranges::max(reach);
  for (size_t i = 0; i < reach.size(); ++i) reach[i] = std::max(reach[i], std::min(least / importance[i], most));
}

}  // namespace

Channels expected_reach(const ChannelSizes& sizes) {
  // Early in a network a channel's peak hardly differs between samples. Late, it is far higher on the few that show
  // what the channel detects, and clipping just those costs more than all rounding.
  constexpr double kLeastMargin = 0.5, kMostMargin = 2, kEnoughSamples = 64;
  Channels reach = sizes.largest, spreads(reach.size());
  const double usual = median_of(sizes.usual_largest), most = std::ranges::max(reach);
  if (!(usual > 0)) return reach;
  for (size_t i = 0; i < reach.size(); ++i) spreads[i] = std::max(reach[i] - sizes.usual_largest[i], 0.0);
  const double typical = median_of(spreads);
  const double margin = std::clamp(typical / usual, kLeastMargin, kMostMargin) *
                        std::sqrt(std::max(kEnoughSamples / static_cast<double>(sizes.samples), 1.0));
  for (size_t i = 0; i < reach.size(); ++i)
    reach[i] = std::min(reach[i] + margin * std::max(spreads[i], typical), most);
  return reach;
}

Divisors best_divisors(std::span<const RoundedTensor> tensors, bool per_channel) {
  std::vector<Reading> readings;
  for (const RoundedTensor& tensor : tensors)
    for (const LayerWeights& layer : tensor.layers)
      if (Reading reading = reading_of(tensor.sizes, layer); reading.signal > 0) readings.push_back(std::move(reading));
  if (readings.empty()) return {};
  const auto error_with = [&](const Channels& divisors) {
    double error = 0;
    for (const Reading& reading : readings) error += expected_error(reading, per_channel, divisors);
    return error;
  };
  const Channels importance = importance_of(readings);
  Channels reach = joint_reach(tensors);
  widen_where_cheap(reach, importance);

  Divisors best;
  best.error_before = best.error_after = error_with(Channels(reach.size(), 1));
  // At full strength the activations are even, and at none the weights.
  for (const double strength : {0.3, 0.5, 0.65, 0.8, 1.0}) {
    Channels divisors(reach.size());
    for (size_t i = 0; i < reach.size(); ++i)
      divisors[i] = std::pow(reach[i], strength) / std::pow(importance[i], 1 - strength);
    if (const double error = error_with(divisors); error < best.error_after)
      best.error_after = error, best.values = divisors;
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

Channels response_to(const LayerWeights& layer, const Channels& shifts) {
  Channels response(layer.values.shape()[1 - layer.input_axis]);
  for_each_weight(layer, [&](int64_t channel, int64_t output, double w) { response[output] += w * shifts[channel]; });
  return response;
}

}  // namespace tenon::quantization
