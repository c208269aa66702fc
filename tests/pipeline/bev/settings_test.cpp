#include "pipeline/bev/settings.h"

#include "support/bev_scene.h"
#include "support/errors.h"

namespace tenon::testing {
namespace {

using ::testing::ElementsAre;

TEST(BevSettings, TheDefaultsAreThePublishedGeometry) {
  const BevSettings settings;
  check(settings);
  EXPECT_THAT(voxel_grid(settings), ElementsAre(1440, 1440, 40));
  EXPECT_THAT(pool_grid(settings), ElementsAre(360, 360, 1));
  EXPECT_EQ(depth_bins(settings), 118);
  EXPECT_EQ(depth_bins({.depth_minimum = 0.1F, .depth_maximum = 0.4F, .depth_step = 0.1F}), 3);
}

TEST(BevSettings, TextKeepsEveryValueAndNamesTheDefaults) {
  BevSettings settings = small_bev_settings();
  settings.classes = {"a \"quoted\" name", "vélo"};
  settings.confidence = 1.0F / 3;
  std::vector<std::string> defaulted;
  EXPECT_EQ(parse_bev_settings(format_bev_settings(settings), "it", &defaulted), settings);
  EXPECT_THAT(defaulted, ElementsAre());
  EXPECT_EQ(parse_bev_settings(R"({"max_points": 1e3})", "it", &defaulted), BevSettings{.max_points = 1000});
  EXPECT_THAT(defaulted, ::testing::Contains("voxel_size"));
  EXPECT_THAT(defaulted, ::testing::Not(::testing::Contains("max_points")));
}

TEST(BevSettings, AWrongValueIsNamed) {
  const std::pair<const char*, const char*> cases[] = {
      {"[]", "must be a JSON object"},
      {R"({"voxelsize": 1})", "unknown key 'voxelsize'"},
      {R"({"voxel_size": [1, 1]})", "form of its default, [0.075,0.075,0.2]"},
      {R"({"voxel_size": [0, 1, 1]})", "cells along x"},
      {R"({"voxel_size": [1, 0.7, 1]})", "154.286 cells along y"},
      {R"({"max_points": 1.5})", "gives max_points as '1.5'"},
      {R"({"max_points": 1e12})", "gives max_points as"},
      {R"({"max_voxels": 0})", "max_voxels must be from 1"},
      {R"({"confidence": "0.2"})", "gives confidence as"},
      {R"({"depth_step": 1e300})", "gives depth_step as"},
      {R"({"depth_step": 0})", "depth_step must make"},
      {R"({"pool_cell_size": [0.3, 0.3, 10]})", "one cell along z"},
      {R"({"cameras": []})", "cameras must have 1 to"},
      {R"({"classes": ["a", "a"]})", "repeated name, 'a'"},
      {R"({"image_mean": [124, 116, 104]})", "image_mean must be from 0 to 1"},
      {R"({"box_minimum": [70, 0, 0]})", "at most box_maximum"}};
  for (const auto& one : cases)
    EXPECT_THAT(error_of(ErrorCode::kInvalidFile, [&] { parse_bev_settings(one.first); }), HasSubstr(one.second));
}

}  // namespace
}  // namespace tenon::testing
