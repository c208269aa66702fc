#include "pipeline/filter_taps.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace tenon {
namespace {

double sinc(double x) { return x == 0 ? 1 : std::sin(x * std::numbers::pi) / (x * std::numbers::pi); }

double radius_of(Interpolation interpolation) {
  switch (interpolation) {
    case Interpolation::kLanczos: return 3;
    case Interpolation::kBicubic: return 2;
    case Interpolation::kBilinear:
    case Interpolation::kHamming: return 1;
    default: return 0.5;
  }
}

double filter_at(Interpolation interpolation, double offset) {
  if (interpolation == Interpolation::kBox) return offset > -0.5 && offset <= 0.5 ? 1 : 0;
  const double x = std::abs(offset);
  if (x >= radius_of(interpolation)) return 0;
  switch (interpolation) {
    case Interpolation::kLanczos: return sinc(x) * sinc(x / 3);
    // Pillow has these two constants in single precision.
    case Interpolation::kHamming: return x == 0 ? 1 : sinc(x) * (0.54F + 0.46F * std::cos(x * std::numbers::pi));
    // Keys' cubic with a = -0.5.
    case Interpolation::kBicubic: return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : (((x - 5) * x + 8) * x - 4) * -0.5;
    default: return 1 - x;
  }
}

Taps filtered(Interpolation interpolation, int source, double step, double centre) {
  const double stretch = std::max(step, 1.0);
  const double radius = radius_of(interpolation) * stretch;
  const auto boundary = [source](double at) { return std::clamp(static_cast<int>(std::floor(at + 0.5)), 0, source); };
  Taps taps{.first = boundary(centre - radius)};
  std::vector<double> weights;
  double total = 0;
  for (int at = taps.first, end = boundary(centre + radius); at < end; ++at) {
    weights.push_back(filter_at(interpolation, (at - centre + 0.5) * (1 / stretch)));
    total += weights.back();
  }
  for (const double weight : weights) {
    taps.weights.push_back(total == 0 ? 0 : static_cast<int32_t>(std::lround(weight / total * kUnitWeight)));
  }
  return taps;
}

}  // namespace

std::vector<Taps> filter_taps(Interpolation interpolation, int source, int64_t resized, int64_t begin, int count) {
  const double step = source / static_cast<double>(resized);
  const int64_t end = std::min(begin + count, resized);
  std::vector<Taps> taps(count);
  if (interpolation == Interpolation::kNearest) {
    // Pillow adds the steps up, and the rounding of that sum settles each centre that falls between two pixels.
    double centre = step / 2;
    for (int64_t index = 0; index < end; ++index, centre += step) {
      if (index >= begin) taps[index - begin] = {std::min(static_cast<int>(centre), source - 1), {kUnitWeight}};
    }
    return taps;
  }
  for (int64_t index = std::max<int64_t>(begin, 0); index < end; ++index) {
    taps[index - begin] = filtered(interpolation, source, step, (static_cast<double>(index) + 0.5) * step);
  }
  return taps;
}

std::vector<Taps> window_taps(Interpolation interpolation, int source, double start, double step, int count) {
  std::vector<Taps> taps(count);
  for (int index = 0; index < count; ++index) {
    const double centre = start + (index + 0.5) * step;
    if (centre >= 0 && centre < source) taps[index] = filtered(interpolation, source, step, centre);
  }
  return taps;
}

}  // namespace tenon
