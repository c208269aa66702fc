// The distribution of a tensor's values. Bins are evenly spaced in the logarithm, so one pass needs no range, all
// magnitudes are known to about 1 %, and the histograms of different tensors add up.
#pragma once

#include "quantize/network.h"
#include "quantize/observe.h"

namespace tenon::quantization {

class Histogram {
 public:
  static constexpr int kBinsPerOctave = 64;
  /// Magnitudes below 2^-kOctaves count as zero, and the last bin takes those above 2^kOctaves.
  static constexpr int kOctaves = 24;
  static constexpr int kBinsPerSign = 2 * kOctaves * kBinsPerOctave;
  static constexpr int kBins = 2 * kBinsPerSign + 1;

  /// Values that are taken to lie evenly from `low` to `high`.
  struct Bin {
    double low = 0;
    double high = 0;
    double count = 0;
  };

  /// `counts` has kBins elements, from the most negative on.
  void add(std::span<const int32_t> counts, double least, double greatest);
  void add(const Histogram& other);

  /// These two take in zero.
  double least() const { return least_; }
  double greatest() const { return greatest_; }
  double largest_magnitude() const { return std::max(-least_, greatest_); }
  /// The magnitude that values are expected to reach on other data, if smoothing has said; else 0.
  double expected_reach() const { return expected_reach_; }
  void expect_reach(double magnitude) { expected_reach_ = std::max(expected_reach_, magnitude); }
  /// Those that are not empty, ascending.
  std::vector<Bin> bins() const;

 private:
  std::vector<int64_t> counts_ = std::vector<int64_t>(kBins);
  double least_ = 0;
  double greatest_ = 0;
  double expected_reach_ = 0;
};

using Histograms = std::map<std::string, Histogram>;

enum class NotFinite : uint8_t { kRefuse, kLeaveOut };

/// `not_finite` says what becomes of a tensor that holds NaN or an infinity. A refusal names it and the sample.
Histograms gather_histograms(const Graph& network, const TensorIds& tensors, std::span<const Sample> samples,
                             const BuildEnvironment& environment, NotFinite not_finite = NotFinite::kRefuse);

}  // namespace tenon::quantization
