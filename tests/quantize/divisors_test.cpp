#include "quantize/divisors.h"

#include <gtest/gtest.h>

#include "quantize/grid_choice.h"

namespace tenon::quantization {
namespace {

TEST(ExpectedReach, GrowsWithTheSpreadOfTheSamplesPeaksUpToTheLargestChannel) {
  const Channels peaks = {4, 4, 4, 1, 40};
  EXPECT_EQ(expected_reach({.largest = peaks, .usual_largest = peaks, .samples = 64}), peaks);
  EXPECT_EQ(expected_reach({.largest = peaks, .usual_largest = {3, 3, 3, 1, 30}, .samples = 64}),
            (Channels{4.5, 4.5, 4.5, 1.5, 40}));
  EXPECT_EQ(expected_reach({.largest = peaks, .usual_largest = {3, 3, 3, 1, 30}, .samples = 16}),
            (Channels{5, 5, 5, 2, 40}));
  EXPECT_EQ(expected_reach({.largest = peaks, .usual_largest = {1, 1, 1, 0.5, 1}, .samples = 64}),
            (Channels{10, 10, 10, 7, 40}));
}

TEST(ExpectedReach, IsWhereTheFirstGridEndsUnlessAMethodIsNamed) {
  const Placement placement = {.sites = {{"x"}}, .groups = {{.sites = {0}}}};
  Histograms histograms;
  histograms["x"].add(std::vector<int32_t>(Histogram::kBins), 0, 255);
  histograms["x"].expect_reach(510);
  const auto scale_by = [&](RangeMethod method) {
    return first_candidate(placement.groups[0], placement, histograms, {.method = method}).grids.at(0).scale;
  };
  EXPECT_EQ(scale_by(RangeMethod::kAuto), 2);
  EXPECT_EQ(scale_by(RangeMethod::kMinMax), 1);
}

}  // namespace
}  // namespace tenon::quantization
