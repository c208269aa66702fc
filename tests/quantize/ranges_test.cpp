#include "quantize/ranges.h"

#include <cmath>
#include <random>

#include "quantize/calibration_cache.h"
#include "support/errors.h"
#include "support/gpu.h"

namespace tenon::quantization {
namespace {

using testing::error_of;
using testing::HasSubstr;

Histogram histogram_of(const std::vector<double>& values, const BuildEnvironment& environment = {}) {
  Graph graph;
  const ValueId x = Builder(graph).input("x", DType::kF32, {std::ssize(values)});
  const std::vector<Sample> samples = {
      {"the sample", [&] { return TensorMap{{"x", tensor_from_doubles(DType::kF32, {std::ssize(values)}, values)}}; }}};
  return gather_histograms(graph, {{"x", x}}, samples, environment).at("x");
}

/// Laplace's distribution, and one far value.
std::vector<double> heavy_tailed() {
  std::mt19937 random(1);
  std::exponential_distribution<double> size;
  std::vector<double> values(200'000);
  for (double& value : values) value = static_cast<float>(random() % 2 == 0 ? size(random) : -size(random));
  values[7] = 60;
  return values;
}

double real_squared_error(const std::vector<double>& values, const Grid& grid) {
  double total = 0;
  for (const double value : values) {
    const double steps = std::clamp(value / grid.scale, grid.lowest(), grid.highest());
    const double rounded = is_integer(grid.dtype) ? std::nearbyint(steps) : float{Float8(static_cast<float>(steps))};
    total += std::pow(rounded * grid.scale - value, 2);
  }
  return total;
}

void expect_each_value_in_its_bin(const BuildEnvironment& environment) {
  std::vector<double> values;
  for (int copy = 0; copy < 2000; ++copy) values.insert(values.end(), {-1e9, -3, -1e-3, 0, 0.3, 7e4});
  const std::vector<Histogram::Bin> bins = histogram_of(values, environment).bins();
  ASSERT_EQ(bins.size(), 6U);
  for (size_t i = 0; i < bins.size(); ++i) {
    EXPECT_LE(bins[i].low, static_cast<float>(values[i]));
    EXPECT_GE(bins[i].high, static_cast<float>(values[i]));
    EXPECT_EQ(bins[i].count, 2000);
  }
  EXPECT_LT(bins[4].high / bins[4].low, 1.011);
}

TEST(Histogram, PutsEachValueInItsBin) { expect_each_value_in_its_bin({}); }

TEST(Histogram, PutsEachValueInItsBinOnTheGpu) {
  TENON_SKIP_WITHOUT_GPU();
  expect_each_value_in_its_bin({.device = 0});
}

TEST(Histogram, RefusesNan) {
  EXPECT_THAT(error_of(ErrorCode::kInvalidArgument, [] { histogram_of({1, std::nan(""), 2}); }),
              HasSubstr("the sample"));
}

TEST(Ranges, FollowTheirDefinitions) {
  const std::vector<double> values = heavy_tailed();
  const Histogram histogram = histogram_of(values);
  const auto limit = [&](RangeMethod method) { return 127 * choose_grid(histogram, {method, 99.9}).scale; };
  EXPECT_FLOAT_EQ(limit(RangeMethod::kMinMax), 60);
  EXPECT_NEAR(limit(RangeMethod::kPercentile), std::log(1000.0), 0.3);
  EXPECT_GT(limit(RangeMethod::kEntropy), 6);
  EXPECT_LT(limit(RangeMethod::kEntropy), 16);
  const double least = real_squared_error(values, choose_grid(histogram, {RangeMethod::kMse}));
  for (int other = 5; other <= 60; other += 5)
    EXPECT_LT(least, 1.02 * real_squared_error(values, grid_for(0, other, DType::kI8, DType::kF32)));
}

TEST(Ranges, PredictTheErrorOfEachType) {
  const std::vector<double> values = heavy_tailed();
  const std::vector<Histogram::Bin> bins = histogram_of(values).bins();
  for (const DType dtype : {DType::kI8, DType::kU8, DType::kF8E4M3}) {
    const Grid grid = grid_for(-15, 60, dtype, DType::kF32);
    EXPECT_NEAR(squared_error(bins, grid) / real_squared_error(values, grid), 1, 0.15) << name_of(dtype);
  }
}

TEST(Ranges, KeepATensorOfFewValues) {
  for (const std::vector<double>& values : {std::vector<double>{0, 0, 1, 1}, {5, 5, 5, 5}, {-2, 0, 0, 0}}) {
    const Histogram histogram = histogram_of(values);
    for (const RangeMethod method : {RangeMethod::kEntropy, RangeMethod::kPercentile, RangeMethod::kMse})
      EXPECT_LT(real_squared_error(values, choose_grid(histogram, {method, 99.99, DType::kU8})), 0.02);
  }
}

TEST(Grid, HoldsZeroAndBothEnds) {
  EXPECT_EQ(grid_for(-1, 4.1, DType::kU8, DType::kF32), (Grid{DType::kU8, 0.02F, 50}));
  EXPECT_EQ(grid_for(-896, 1, DType::kF8E4M3, DType::kF32).scale, 2);
  EXPECT_EQ(grid_for(0, 1e-9, DType::kI8, DType::kF16).scale, 0x1p-24F);
}

TEST(Weights, GetAScaleForEachChannel) {
  const Tensor weights = tensor_from_doubles(DType::kF32, {2, 3}, std::vector<double>{127, 0, -1, -50.4, 0, 254});
  const QuantizedWeights columns = quantize_weights(weights, DType::kI8, 1);
  EXPECT_EQ(to_doubles(columns.scales), (std::vector<double>{1, 1, 2}));
  EXPECT_EQ(to_doubles(columns.dequantized()), (std::vector<double>{127, 0, 0, -50, 0, 254}));
  EXPECT_EQ(to_doubles(quantize_weights(weights, DType::kI8, std::nullopt).scales), std::vector<double>{2});
}

TEST(CalibrationCache, SplitsAtTheLastColon) {
  const std::string text = "TRT-100300-MinMaxCalibration\na b:0/c: 3c010204\n";
  const CalibrationCache cache = parse_calibration_cache(text, "it");
  EXPECT_EQ(cache.scales, (std::map<std::string, float>{{"a b:0/c", 1.0F / 127}}));
  EXPECT_EQ(format_calibration_cache(cache), text);
}

TEST(CalibrationCache, NamesTheLineAtFault) {
  for (const char* line :
       {"x 3c010204", "x: 0.5", "x: 7fc00000", "x: bc010204", "x: 3c01", "x: 13c010204", "y: 3c000000"}) {
    const auto parse = [&] { parse_calibration_cache(format("TRT-7000-E\r\ny: 3f800000\r\n{}", line), "it"); };
    EXPECT_THAT(error_of(ErrorCode::kInvalidFile, parse), HasSubstr("line 3")) << line;
  }
  EXPECT_THAT(error_of(ErrorCode::kInvalidFile, [] { parse_calibration_cache("x: 3c010204", "it"); }),
              HasSubstr("TRT-"));
}

}  // namespace
}  // namespace tenon::quantization
