#include "quantize/grid_choice.h"

#include <algorithm>
#include <cmath>

namespace tenon::quantization {
namespace {

/// A few samples seldom hold the rare large values, so a range has to win clearly on them.
constexpr double kOtherRangeHandicap = 1.1;
/// Smoothing fits each channel to the very samples that ranges are tried on, so there they never show any clipping.
constexpr double kSmoothedRangeHandicap = 3;
/// Padding and the bias have to allow for a zero point.
constexpr double kZeroPointHandicap = 1.25;
/// A zero point that makes the steps this much finer is taken unmeasured: a few samples show its gain only by chance.
constexpr float kGainOfLopsided = 1.3F;
/// Each part of a concatenation with a grid of its own is rounded again, by a kernel of its own.
constexpr double kUnsharedHandicap = 2;
/// Scales within this ratio are as good as equal.
constexpr double kLeastScaleRatio = 1.15;
/// Float8 is as exact for small values as for large ones, so room for larger ones than the samples had costs nothing.
constexpr double kFloat8Headroom = 2;

bool has_headroom(const Histogram& histogram, const QuantizeOptions& options) {
  return options.method == RangeMethod::kAuto && histogram.expected_reach() > 0;
}

/// Whether its values reach only a little below zero, as after a SiLU. Half of a symmetric grid would go unused.
bool is_lopsided(const Histogram& histogram) {
  const auto step = [&](DType dtype) {
    return choose_grid(histogram, {.method = RangeMethod::kMse, .dtype = dtype}).scale;
  };
  return step(DType::kU8) * kGainOfLopsided <= step(DType::kI8);
}

RangeRule first_rule(const Histogram& histogram, const Group& group, const Placement& placement,
                     const QuantizeOptions& options) {
  const DType scale_type = placement.sites[group.sites.front()].dtype;
  const bool is_unsigned = options.activations == Activations::kZeroPoint ||
                           (options.activations == Activations::kAuto &&
                            (histogram.least() == 0 || (is_convolved(group, placement) && is_lopsided(histogram))));
  const DType dtype = options.precision == Precision::kFp8 ? DType::kF8E4M3 : is_unsigned ? DType::kU8 : DType::kI8;
  const RangeMethod automatic =
      dtype == DType::kF8E4M3 || has_headroom(histogram, options) ? RangeMethod::kMinMax : RangeMethod::kMse;
  return {options.method == RangeMethod::kAuto ? automatic : options.method, options.percentile, dtype, scale_type};
}

Grid first_grid(const Histogram& histogram, const RangeRule& rule, const QuantizeOptions& options) {
  const double largest = histogram.largest_magnitude();
  if (rule.dtype == DType::kF8E4M3 && options.method == RangeMethod::kAuto) {
    // With a power of two for a scale, what were zeros before centring lie on the grid.
    const double highest = Grid{rule.dtype}.highest();
    const double scale = std::exp2(std::ceil(std::log2(kFloat8Headroom * largest / highest)));
    return grid_for(0, scale * highest, rule.dtype, rule.scale_type);
  }
  if (!has_headroom(histogram, options)) return choose_grid(histogram, rule);
  const double headroom = std::max(histogram.expected_reach() / largest, 1.0);
  return grid_for(headroom * histogram.least(), headroom * histogram.greatest(), rule.dtype, rule.scale_type);
}

Candidate shared(const Group& group, const Grid& grid, RangeMethod method, double handicap = 1) {
  Candidate candidate{.method = method, .handicap = handicap};
  for (const int site : group.sites) candidate.grids[site] = grid;
  return candidate;
}

bool is_alike(const Grid& a, const Grid& b) {
  return a.dtype == b.dtype && std::max(a.scale / b.scale, b.scale / a.scale) < kLeastScaleRatio;
}

/// The parts that layers read directly get grids of their own, where those are much finer.
std::optional<Candidate> unshared(Candidate candidate, const Group& group, const Placement& placement,
                                  const Histograms& histograms, const QuantizeOptions& options) {
  constexpr float kLeastGain = 2;
  bool differs = false;
  for (const std::vector<int>& family : group.families) {
    const auto reads_it = [&](int layer) { return std::ranges::count(family, placement.layers[layer].input) > 0; };
    const Histogram histogram = histogram_of(family, placement, histograms);
    if (histogram.largest_magnitude() == 0 || std::ranges::none_of(group.layers, reads_it)) continue;
    const Grid grid = first_grid(histogram, first_rule(histogram, group, placement, options), options);
    if (grid.scale * kLeastGain > candidate.grids.at(family.front()).scale) continue;
    for (const int site : family) candidate.grids[site] = grid;
    differs = true;
  }
  candidate.handicap = kUnsharedHandicap;
  return differs ? std::optional(candidate) : std::nullopt;
}

}  // namespace

Histogram histogram_of(const std::vector<int>& sites, const Placement& placement, const Histograms& histograms) {
  Histogram sum;
  for (const int site : sites)
    if (placement.sites[site].is_root) sum.add(histograms.at(placement.sites[site].tensor));
  return sum;
}

Candidate first_candidate(const Group& group, const Placement& placement, const Histograms& histograms,
                          const QuantizeOptions& options) {
  const Histogram histogram = histogram_of(group.sites, placement, histograms);
  const RangeRule rule = first_rule(histogram, group, placement, options);
  return shared(group, first_grid(histogram, rule, options), rule.method);
}

std::vector<Candidate> all_candidates(const Group& group, const Placement& placement, const Histograms& histograms,
                                      const QuantizeOptions& options) {
  std::vector<Candidate> candidates = {first_candidate(group, placement, histograms, options)};
  if (options.precision == Precision::kFp8) return candidates;
  const Histogram histogram = histogram_of(group.sites, placement, histograms);
  const RangeRule first = first_rule(histogram, group, placement, options);
  std::vector<RangeMethod> methods = {first.method};
  for (const RangeMethod other :
       {RangeMethod::kMse, RangeMethod::kMinMax, RangeMethod::kPercentile, RangeMethod::kEntropy})
    if (options.method == RangeMethod::kAuto && other != first.method) methods.push_back(other);
  std::vector<DType> types = {first.dtype};
  if (options.activations == Activations::kAuto && first.dtype == DType::kI8) types.push_back(DType::kU8);

  const double other_range = has_headroom(histogram, options) ? kSmoothedRangeHandicap : kOtherRangeHandicap;
  for (const DType dtype : types) {
    for (const RangeMethod method : methods) {
      const RangeRule rule = {method, first.percentile, dtype, first.scale_type};
      const Grid grid = method == first.method ? first_grid(histogram, rule, options) : choose_grid(histogram, rule);
      const auto is_tried = [&](const Candidate& other) { return is_alike(other.grids.begin()->second, grid); };
      if (std::ranges::any_of(candidates, is_tried)) continue;
      const double handicap =
          (method == first.method ? 1 : other_range) * (dtype == first.dtype ? 1 : kZeroPointHandicap);
      candidates.push_back(shared(group, grid, method, handicap));
    }
  }
  if (auto apart = unshared(candidates.front(), group, placement, histograms, options))
    candidates.push_back(*std::move(apart));
  return candidates;
}

}  // namespace tenon::quantization
