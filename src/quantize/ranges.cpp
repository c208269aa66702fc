#include "quantize/ranges.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace tenon::quantization {
namespace {

using Bins = std::vector<Histogram::Bin>;

Grid clipped_at(double limit, const Histogram& histogram, const RangeRule& rule) {
  return grid_for(std::max(histogram.least(), -limit), std::min(histogram.greatest(), limit), rule.dtype,
                  rule.scale_type);
}

/// The bins of the absolute values, by their upper ends.
Bins magnitudes(Bins bins) {
  for (Histogram::Bin& bin : bins)
    if (bin.low < 0) bin = {-bin.high, -bin.low, bin.count};
  std::ranges::sort(bins, {}, &Histogram::Bin::high);
  return bins;
}

double percentile_limit(const Histogram& histogram, double percentile) {
  const Bins bins = magnitudes(histogram.bins());
  double wanted = 0;
  for (const Histogram::Bin& bin : bins) wanted += bin.count * percentile / 100;
  for (const Histogram::Bin& bin : bins) {
    wanted -= bin.count;
    if (wanted <= 0 && bin.high > 0) return bin.high;
  }
  return histogram.largest_magnitude();
}

double mse_limit(const Histogram& histogram, const RangeRule& rule) {
  constexpr int kStepsPerOctave = 32, kOctaves = 8;
  const Bins bins = histogram.bins();
  double best_limit = 0, best_error = HUGE_VAL;
  for (int step = 0; step <= kOctaves * kStepsPerOctave; ++step) {
    const double limit = histogram.largest_magnitude() * std::exp2(-static_cast<double>(step) / kStepsPerOctave);
    const double error = squared_error(bins, clipped_at(limit, histogram, rule));
    if (error < best_error) best_limit = limit, best_error = error;
  }
  return best_limit;
}

/// The magnitudes in `count` equal cells, without the zeros, which every grid holds exactly.
std::vector<double> equal_cells(const Histogram& histogram, int count) {
  std::vector<double> cells(count);
  const double width = histogram.largest_magnitude() / count;
  for (const Histogram::Bin& bin : magnitudes(histogram.bins())) {
    if (bin.high == 0) continue;
    const double low = bin.low / width, high = bin.high / width;
    const int first = std::min(static_cast<int>(low), count - 1), last = std::min(static_cast<int>(high), count - 1);
    for (int cell = first; cell <= last; ++cell) {
      const double overlap = std::min<double>(high, cell + 1) - std::max<double>(low, cell);
      cells[cell] += first == last ? bin.count : bin.count * overlap / (high - low);
    }
  }
  return cells;
}

/// Between the first `kept` cells, the last of which takes in the rest, and the same cells merged into `levels`.
double divergence(const std::vector<double>& cells, int kept, int levels) {
  const double inside = std::accumulate(cells.begin(), cells.begin() + kept, 0.0);
  const double clipped = std::accumulate(cells.begin() + kept, cells.end(), 0.0);
  // Values that are clipped to a level that nothing else uses are improbable, not impossible.
  constexpr double kLeastCount = 1e-4;
  double total = 0;
  for (int level = 0; level < levels; ++level) {
    const auto first = cells.begin() + level * kept / levels, end = cells.begin() + (level + 1) * kept / levels;
    const auto used = static_cast<double>(std::count_if(first, end, [](double count) { return count > 0; }));
    const double merged = std::max(std::accumulate(first, end, 0.0) / std::max(used, 1.0), kLeastCount) / inside;
    for (auto cell = first; cell != end; ++cell) {
      const double share = (*cell + (cell + 1 == cells.begin() + kept ? clipped : 0)) / (inside + clipped);
      if (share > 0) total += share * std::log(share / merged);
    }
  }
  return total;
}

double entropy_limit(const Histogram& histogram, const RangeRule& rule) {
  constexpr int kCells = 2048, kStride = 8;
  const std::vector<double> cells = equal_cells(histogram, kCells);
  const int levels = rule.dtype == DType::kU8 && histogram.least() == 0 ? 256 : 128;
  // With all values clipped into one cell, the two distributions would be equal, and the tensor lost.
  constexpr double kLeastShareKept = 0.99;
  const double total = std::accumulate(cells.begin(), cells.end(), 0.0);
  int best_kept = kCells;
  double best = HUGE_VAL;
  for (int kept = kCells; kept >= levels && total > 0; kept -= kStride) {
    if (std::accumulate(cells.begin(), cells.begin() + kept, 0.0) < kLeastShareKept * total) break;
    if (const double next = divergence(cells, kept, levels); next < best) best_kept = kept, best = next;
  }
  return histogram.largest_magnitude() * best_kept / kCells;
}

double limit_by(const Histogram& histogram, const RangeRule& rule) {
  if (histogram.largest_magnitude() == 0) return 0;
  switch (rule.method) {
    case RangeMethod::kMinMax: break;
    case RangeMethod::kEntropy: return entropy_limit(histogram, rule);
    case RangeMethod::kPercentile: return percentile_limit(histogram, rule.percentile);
    case RangeMethod::kMse:
    case RangeMethod::kAuto: return mse_limit(histogram, rule);
  }
  return histogram.largest_magnitude();
}

}  // namespace

Grid choose_grid(const Histogram& histogram, const RangeRule& rule) {
  return clipped_at(limit_by(histogram, rule), histogram, rule);
}

double squared_error(std::span<const Histogram::Bin> bins, const Grid& grid) {
  // A float8's step is from a sixteenth to an eighth of its value, and never below 2^-9.
  constexpr double kRelativeStep = 0.092, kLeastStep = 0x1p-9;
  const double lowest = grid.lowest(), highest = grid.highest();
  const bool is_whole = is_integer(grid.dtype);
  double total = 0;
  for (const Histogram::Bin& bin : bins) {
    const double x = (bin.low + bin.high) / 2 / grid.scale, excess = std::max({lowest - x, x - highest, 0.0});
    const double step = is_whole ? 1 : std::max(kLeastStep, kRelativeStep * std::min(std::abs(x), highest));
    total += bin.count * (std::abs(x) < step / 2 ? x * x : std::max(step * step / 12, excess * excess));
  }
  return total * grid.scale * grid.scale;
}

}  // namespace tenon::quantization
