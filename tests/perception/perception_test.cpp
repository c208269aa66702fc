#include <gtest/gtest.h>

#include <cmath>

#include "cpu/cpu.h"
#include "perception/classify.h"
#include "perception/image_config.h"
#include "perception/labels.h"
#include "pipeline/image_batch.h"
#include "support/errors.h"

namespace tenon::testing {
namespace {

using ::testing::ElementsAre;

ImageInput input_of(DType dtype, Shape shape) {
  return ImageInput::of({.inputs = {{"x", dtype, std::move(shape)}}}).value();
}

/// Resize, crop, interpolation, channel order, scale, mean and deviation, then the defaults.
std::string settings_from(std::string_view config, int side) {
  const Preprocessing result =
      resolve(parse_image_config(config, "it", {side, side}), input_of(DType::kF32, {1, 3, side, side}));
  return join(std::span(kChoiceKeys).first(7), " ", [&](std::string_view key) { return format_choice(result, key); }) +
         " | " + join(result.defaults, " ");
}

TEST(ImageConfig, Timm) {
  const std::string start = R"({"pretrained_cfg": {"input_size": [3, 224, 224], "test_input_size": [3, 288, 288],
      "interpolation": "bicubic", "crop_pct": 0.95, "test_crop_pct": 1.0, "mean": [0.5, 0.5, 0.5], "std": [1, 1, 1])";
  EXPECT_EQ(settings_from(start + "}}", 224), "235 224x224 bicubic rgb 1/255 0.5,0.5,0.5 1,1,1 | ");
  EXPECT_EQ(settings_from(start + "}}", 288), "288 288x288 bicubic rgb 1/255 0.5,0.5,0.5 1,1,1 | ");
  EXPECT_THAT(settings_from(start + R"(, "crop_mode": "squash"}})", 224), HasSubstr("235x235 224x224"));
  error_of(ErrorCode::kInvalidFile, [&] { settings_from(start + R"(, "crop_mode": "border"}})", 224); });
  EXPECT_THAT(settings_from(R"({"input_size": [3, 224.0, 224.0]})", 224), HasSubstr("| resize interpolation mean std"));
  error_of(ErrorCode::kInvalidArgument, [&] { settings_from(start + "}}", 256); });
}

TEST(ImageConfig, HuggingFace) {
  const auto from = [](std::string_view keys, int side) {
    return settings_from(format(R"({{"image_mean": [0.5, 0.5, 0.5], "image_std": 0.25, {}}})", keys), side);
  };
  EXPECT_EQ(from(R"("size": 224)", 224),
            "224x224 224x224 bilinear rgb 1/255 0.5,0.5,0.5 0.25,0.25,0.25 | interpolation");
  const std::string convnext =
      R"("feature_extractor_type": "ConvNextFeatureExtractor", "crop_pct": 0.875, "resample": 3)";
  EXPECT_THAT(from(convnext + R"(, "size": 224)", 224), HasSubstr("256 224x224 bicubic"));
  EXPECT_THAT(from(convnext + R"(, "size": 384)", 384), HasSubstr("384x384 384x384"));
  EXPECT_THAT(from(R"("size": 256, "crop_size": 224, "do_center_crop": true)", 224), HasSubstr("256x256 224x224"));
  EXPECT_THAT(from(R"("size": {"height": 8, "width": 8}, "crop_size": 4, "do_center_crop": false)", 8),
              HasSubstr("8x8 8x8"));
  EXPECT_EQ(
      from(R"("image_processor_type": "MobileViTImageProcessor", "size": 288, "crop_size": 256, "resample": 2)", 256),
      "288 256x256 bilinear bgr 1/255 0,0,0 1,1,1 | ");
  EXPECT_THAT(from(R"("size": 8, "do_rescale": false, "do_normalize": false)", 8), HasSubstr("rgb 1 0,0,0 1,1,1"));
}

TEST(ImageConfig, WholeNumbersMayHaveAPoint) {
  const auto from = [](std::string_view text) { return parse_image_config(text, "it", {28, 28}); };
  EXPECT_EQ(from(R"({"input_size": [1.0, 28.0, 28.0]})").channel_order, ChannelOrder::kGray);
  EXPECT_EQ(from(R"({"input_size": [3.0, 28.0, 28.0]})").channel_order, ChannelOrder::kRgb);
  for (const char* filter : {"3", "3.0", R"("3")", R"("bicubic")"}) {
    EXPECT_EQ(from(format(R"({{"size": 28.0, "resample": {}}})", filter)).interpolation, Interpolation::kBicubic);
  }
  error_of(ErrorCode::kInvalidFile, [&] { from(R"({"size": 28, "resample": 2.5})"); });
}

TEST(ImageChoices, OnnxDenotationGivesWayToPlainKeys) {
  const ImageChoices choices = choices_from_metadata(
      {{"Image.BitmapPixelFormat", "Bgr8"}, {"Image.NominalPixelRange", "Normalized_1_1"}, {"std", "(1, 2, 3)"}});
  EXPECT_EQ(choices.channel_order, ChannelOrder::kBgr);
  EXPECT_THAT(*choices.mean, ElementsAre(0.5));
  EXPECT_THAT(*choices.deviation, ElementsAre(1, 2, 3));
}

TEST(Labels, EveryFormReadsAlike) {
  for (const char* text :
       {"cat, tabby\nit's", "\r\n cat, tabby\t\r\n\r\nit's\r\n", "cat, tabby\rit's", R"(["cat, tabby", "it's"])",
        R"({"1": "it's", "0": "cat, tabby"})", R"({"0": ["n1", "cat, tabby"], "1": ["n2", "it's"]})",
        R"({"id2label": {"0": "cat, tabby", "1": "it's"}})", R"({0: 'cat, tabby', 1: "it's",})",
        R"(['cat, tabby', 'it\'s'])", R"(('cat, tabby', "it's"))", R"({1:"it's",0:'cat, tabby'})",
        "train: a\nnames: ['cat, tabby', 'it''s']\nnc: 2", "# Pets\r\nnames:\r\n  1: it's # one\r\n  0: cat, tabby\r\n",
        "names:\r- cat, tabby\r- it's\rdownload: |\r  print('x')", R"({"names": ["cat, tabby", "it's"]})"}) {
    EXPECT_THAT(parse_labels(text, "it"), ElementsAre("cat, tabby", "it's")) << text;
  }
  EXPECT_THAT(parse_labels("[other]\ncat", "it"), ElementsAre("[other]", "cat"));
  for (const char* text : {R"(["cat", )", R"({"0": 5})", R"({"cat": 0})", "names: coco.names", "names: [a, b]\nnc: 3",
                           "names:\n  1: a\n  2: b", "names:\n  0: a\n  0: b", "names: [a, ~]", "names: &a [*a, *a]",
                           "['a'] ['b']", "['caf\xE9']"}) {
    error_of(ErrorCode::kInvalidFile, [&] { parse_labels(text, "it"); });
  }
}

TEST(Labels, EscapesAndNumeralsAreReadAsPythonAndYamlMeanThem) {
  EXPECT_THAT(parse_labels(R"({0: 'caf\xe9', 1: '\u732b', 2: 'a\\b\t', 3: '\'"', 4: '\U0001f408', 5: 'a: (b)'})", "it"),
              ElementsAre("café", "猫", "a\\b\t", "'\"", "🐈", "a: (b)"));
  EXPECT_THAT(parse_labels(R"(["\ud83d\udc08"])", "it"), ElementsAre("🐈"));
  EXPECT_THAT(parse_labels("names: [007, no, 'a\\b']", "it"), ElementsAre("007", "no", "a\\b"));
  error_of(ErrorCode::kInvalidFile, [] { parse_labels("names: " + std::string(100'000, '['), "it"); });
}

TEST(TopClasses, SoftmaxIsAsToldWhateverTheScores) {
  const auto best = [](const std::vector<double>& scores) { return top_classes(scores, 1, true).at(0); };
  EXPECT_EQ(top_classes(std::vector{0.5, 0.75}, 1, false).at(0).score, 0.75);
  EXPECT_DOUBLE_EQ(best({0.25, 0.75}).score, 1 / (1 + std::exp(-0.5)));
  EXPECT_DOUBLE_EQ(best({-1, 2}).score, 1 / (1 + std::exp(-3)));
  EXPECT_EQ(best({1e30, -HUGE_VAL}).score, 1);
  EXPECT_EQ(best({1, 5, 5}).index, 1);
  EXPECT_TRUE(top_classes(std::vector<double>{1, NAN}, 5, true).empty());
}

TEST(ImageStage, UnusedPlacesAreZero) {
  const ImageInput input = input_of(DType::kU8, {2, 1, 2, 3});
  const Image white{2, 2, std::vector<uint8_t>(12, 255)};
  EXPECT_THAT(to_integers(preprocess_on_cpu({&white, 1}, input, resolve({}, input))),
              ElementsAre(255, 255, 255, 255, 255, 255, 0, 0, 0, 0, 0, 0));
}

}  // namespace
}  // namespace tenon::testing
