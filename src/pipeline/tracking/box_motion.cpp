#include "pipeline/tracking/box_motion.h"

#include <algorithm>

namespace tenon {
namespace {

// Standard deviations, as shares of the box's side: of a detection, of a frame's step beside the steady one, of the
// change of that step in a frame, and of the step of a new object.
constexpr double kDetectionNoise = 1.0 / 20;
constexpr double kStepNoise = 1.0 / 80;
constexpr double kRateNoise = 1.0 / 400;
constexpr double kFirstRateNoise = 1.0 / 6;
/// Sizes change more slowly than places.
constexpr double kSizeShare = 0.25;

double squared(double value) { return value * value; }

std::array<double, 4> centre_and_size(const BoxMotion::Corners& box) {
  return {box[0] / 2.0 + box[2] / 2.0, box[1] / 2.0 + box[3] / 2.0, double{box[2]} - box[0], double{box[3]} - box[1]};
}

}  // namespace

BoxMotion::BoxMotion(const Corners& first) {
  const std::array<double, 4> values = centre_and_size(first);
  for (size_t i = 0; i < values.size(); ++i) coordinates_[i].value = values[i];
  for (size_t i = 0; i < values.size(); ++i) {
    coordinates_[i].value_variance = squared(kDetectionNoise * size_along(i));
    coordinates_[i].rate_variance = squared(kFirstRateNoise * size_along(i) * (i < 2 ? 1 : squared(kSizeShare)));
  }
}

double BoxMotion::size_along(size_t coordinate) const { return std::max(coordinates_[2 + coordinate % 2].value, 1e-3); }

void BoxMotion::predict(double frames, bool is_hidden) {
  for (size_t i = 0; i < coordinates_.size(); ++i) {
    Coordinate& c = coordinates_[i];
    if (is_hidden && i >= 2) c.rate = 0;
    const double drift = squared(kRateNoise * size_along(i) * (i < 2 ? 1 : kSizeShare)) * frames;
    c.value += c.rate * frames;
    c.value_variance += frames * (2 * c.covariance + frames * (c.rate_variance + drift / 3)) +
                        frames * squared(kStepNoise * size_along(i));
    c.covariance += frames * (c.rate_variance + drift / 2);
    c.rate_variance += drift;
  }
}

void BoxMotion::correct(const Corners& seen) {
  const std::array<double, 4> values = centre_and_size(seen);
  for (size_t i = 0; i < coordinates_.size(); ++i) {
    Coordinate& c = coordinates_[i];
    const double variance = c.value_variance + squared(kDetectionNoise * size_along(i));
    const double value_gain = c.value_variance / variance, rate_gain = c.covariance / variance;
    const double surprise = values[i] - c.value;
    c.value += value_gain * surprise;
    c.rate += rate_gain * surprise;
    c.rate_variance -= rate_gain * c.covariance;
    c.covariance *= 1 - value_gain;
    c.value_variance *= 1 - value_gain;
  }
}

BoxMotion::Corners BoxMotion::box() const {
  const auto edge = [&](size_t axis, double side) {
    return static_cast<float>(coordinates_[axis].value + side * size_along(axis) / 2);
  };
  return {edge(0, -1), edge(1, -1), edge(0, 1), edge(1, 1)};
}

}  // namespace tenon
