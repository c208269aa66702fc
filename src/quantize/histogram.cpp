#include "quantize/histogram.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>
#include <set>

namespace tenon::quantization {
namespace {

constexpr int kBinsBelowOne = Histogram::kOctaves * Histogram::kBinsPerOctave;

/// The least magnitude in the bin that is `place` bins from zero's.
double edge_of(int place) {
  return std::exp2(static_cast<double>(place - 1 - kBinsBelowOne) / Histogram::kBinsPerOctave);
}

Expr bin_of(const Expr& value) {
  const Expr x = cast(value, DType::kF32);
  const Expr position =
      apply(ScalarOp::kLog, apply(ScalarOp::kAbs, x)) * x.like(Histogram::kBinsPerOctave / std::numbers::ln2);
  const Expr place =
      cast(min(max(position + x.like(kBinsBelowOne + 1), x.like(0)), x.like(Histogram::kBinsPerSign)), DType::kI32);
  return place.like(Histogram::kBinsPerSign) + select(x < x.like(0), -place, place);
}

void add_outputs(Builder& builder, ValueId tensor, size_t index) {
  const ValueId flat = builder.reshape(tensor, {product(builder.graph()[tensor].shape)});
  const ValueId bins = builder.elementwise({flat}, [](std::span<const Expr> x) { return bin_of(x[0]); });
  const std::array<int64_t, 1> one = {1};
  const ValueId none = builder.constant(Tensor(DType::kI32, {Histogram::kBins}));
  const ValueId each = builder.constant(tensor_from_integers(DType::kI32, {1}, one));
  builder.output(format("counts {}", index), builder.scatter(none, bins, each, {.reduction = Reduction::kSum}));
  builder.output(format("least {}", index), builder.reduce(flat, Reduction::kMin, {0}));
  builder.output(format("greatest {}", index), builder.reduce(flat, Reduction::kMax, {0}));
}

}  // namespace

void Histogram::add(std::span<const int32_t> counts, double least, double greatest) {
  TENON_ASSERT(counts.size() == counts_.size());
  for (size_t i = 0; i < counts.size(); ++i) counts_[i] += counts[i];
  least_ = std::min(least_, least);
  greatest_ = std::max(greatest_, greatest);
}

void Histogram::add(const Histogram& other) {
  for (size_t i = 0; i < counts_.size(); ++i) counts_[i] += other.counts_[i];
  least_ = std::min(least_, other.least_);
  greatest_ = std::max(greatest_, other.greatest_);
  expect_reach(other.expected_reach_);
}

std::vector<Histogram::Bin> Histogram::bins() const {
  std::vector<Bin> bins;
  for (int i = 0; i < kBins; ++i) {
    if (counts_[i] == 0) continue;
    const int place = std::abs(i - kBinsPerSign);
    const bool is_negative = i < kBinsPerSign;
    const double end = is_negative ? -least_ : greatest_;
    const double near = place == 0 ? 0 : std::min(edge_of(place), end);
    const double far = place == 0 ? 0 : place == kBinsPerSign ? end : std::min(edge_of(place + 1), end);
    bins.push_back({is_negative ? -far : near, is_negative ? -near : far, static_cast<double>(counts_[i])});
  }
  return bins;
}

Histograms gather_histograms(const Graph& network, const TensorIds& tensors, std::span<const Sample> samples,
                             const BuildEnvironment& environment, NotFinite not_finite) {
  // In the order in which they are computed, so that a refusal names the first.
  std::vector<std::pair<std::string, ValueId>> ordered(tensors.begin(), tensors.end());
  const Uses uses(network);
  std::ranges::stable_sort(ordered, {}, [&](const auto& tensor) { return uses.producer[tensor.second]; });

  Histograms histograms;
  std::set<std::string> left_out;
  const auto add_all = [&](Builder& builder) {
    for (size_t i = 0; i < ordered.size(); ++i) add_outputs(builder, ordered[i].second, i);
  };
  const auto receive = [&](const Sample& sample, const TensorMap& outputs) {
    for (size_t i = 0; i < ordered.size(); ++i) {
      const std::string& name = ordered[i].first;
      const double least = to_doubles(outputs.at(format("least {}", i))).front();
      const double greatest = to_doubles(outputs.at(format("greatest {}", i))).front();
      if (least > -HUGE_VAL && greatest < HUGE_VAL) {
        histograms[name].add(outputs.at(format("counts {}", i)).elements<int32_t>(), least, greatest);
      } else if (not_finite == NotFinite::kLeaveOut) {
        left_out.insert(name);
      } else {
        fail(ErrorCode::kInvalidArgument,
             "the tensor {} holds NaN or an infinity when the model runs on {}. Check that sample and the model's "
             "weights.",
             quote(name), sample.name);
      }
    }
  };
  observe(network, samples, environment, {"Measuring ranges", add_all, receive});
  for (const std::string& name : left_out) histograms.erase(name);
  return histograms;
}

}  // namespace tenon::quantization
