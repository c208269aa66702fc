// Pillow is the reference for the filters, in tests/cli.
#include <gtest/gtest.h>

#include <numeric>

#include "pipeline/filter_taps.h"
#include "support/errors.h"

namespace tenon::testing {
namespace {

using ::testing::ElementsAre;

TEST(FilterTaps, StayInsideTheSourceAndSumToOne) {
  for (size_t filter = 0; filter < kInterpolationNames.size(); ++filter) {
    for (const int source : {1, 2, 7, 64, 1009}) {
      for (const int resized : {1, 7, 64, 101}) {
        const std::vector<Taps> all = filter_taps(static_cast<Interpolation>(filter), source, resized, -1, resized + 2);
        EXPECT_TRUE(all.front().weights.empty() && all.back().weights.empty());
        for (const Taps& taps : std::span(all).subspan(1, resized)) {
          ASSERT_TRUE(taps.first >= 0 && taps.first + std::ssize(taps.weights) <= source);
          ASSERT_NEAR(std::accumulate(taps.weights.begin(), taps.weights.end(), 0), kUnitWeight, taps.weights.size());
        }
      }
    }
  }
}

const Preprocessing kSettings = {.resize = {{3, 3}, true},
                                 .crop = {2, 2},
                                 .crop_rounding = CropRounding::kDown,
                                 .interpolation = Interpolation::kBicubic,
                                 .channel_order = ChannelOrder::kBgr,
                                 .scale = 1.0 / 255,
                                 .mean = {0.1, 0.2, 0.3},
                                 .deviation = {1, 2, 3},
                                 .defaults = {"scale"}};

TEST(Preprocessing, TheSavedFormStaysReadable) {
  const std::string saved =
      R"({"antialias":true,"channel_order":"bgr","crop":[2,2],"crop_rounding":"down","defaults":["scale"],"fill":0,)"
      R"("fit":"crop","interpolation":"bicubic","mean":[0.1,0.2,0.3],"resize":3,"scale":0.00392156862745098,)"
      R"("std":[1.0,2.0,3.0]})";
  EXPECT_EQ(save_preprocessing(kSettings), saved);
  EXPECT_TRUE(load_preprocessing(saved) == kSettings);
  for (const char* text : {"", "{}", "[1]"}) error_of(ErrorCode::kInvalidFile, [&] { load_preprocessing(text); });
}

}  // namespace
}  // namespace tenon::testing
