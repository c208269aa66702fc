// Five models that pass their inputs on almost unchanged, so that all around them can be worked out by hand.
#include <cmath>
#include <filesystem>
#include <fstream>
#include <numbers>

#include "onnx/model_writer.h"
#include "perception/bev/assembly.h"
#include "support/bev_scene.h"
#include "support/errors.h"
#include "support/gpu.h"
#include "support/temporary_folder.h"
#include "tenon/compiler.h"

namespace tenon::testing {
namespace {

using ::testing::AllOf;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::FloatNear;
using Integers = ModelWriter::Integers;

Tensor floats(std::vector<int64_t> shape, const std::vector<double>& values) {
  return tensor_from_doubles(DType::kF32, std::move(shape), values);
}

class BevFusionTest : public ::testing::Test {
 protected:
  BevFusionTest() {
    // Each voxel's fourth column.
    save("lidar.backbone.xyz",
         ModelWriter(11)
             .input("0", {"1", "4"})
             .constant("w", floats({1, 1, 1, 1, 4}, {0, 0, 0, 1}))
             .node("a", "SparseConvolution", {"0", "w"},
                   {{"subm", 1}, {"kernel_size", Integers{1, 1, 1}}, {"input_spatial_shape", Integers{8, 4, 1}}})
             .node("b", "ScatterDense", {"a"}, {{"format", "xyz"}})
             .node("40", "Reshape", {"b"}, {{"dims", Integers{1, 1, 8, 4}}}));
    // The colours, and the softmax of the depth and its negative.
    save("camera.backbone", ModelWriter()
                                .input("depth", {"1", "2", "1", "2", "4"})
                                .input("img", {"1", "2", "3", "2", "4"})
                                .list("first", {0})
                                .node("colours", "Squeeze", {"img", "first"})
                                .node("camera_feature", "Transpose", {"colours"}, {{"perm", Integers{0, 2, 3, 1}}})
                                .node("near", "Squeeze", {"depth", "first"})
                                .node("far", "Neg", {"near"})
                                .node("logits", "Concat", {"near", "far"}, {{"axis", 1}})
                                .node("camera_depth_weights", "Softmax", {"logits"}, {{"axis", 1}})
                                .output("camera_feature"));
    save("camera.vtransform", ModelWriter().input("x", {"1", "3", "8", "4"}).node("y", "Relu", {"x"}));
    // Only the lidar's channel, through Q/DQ nodes. With fewer channels or weights it would stay in 16 bits.
    Tensor steps(DType::kI8, {1, 8, 7, 7});
    steps.elements<int8_t>()[3 * 49 + 24] = 8;
    save("fuser", ModelWriter()
                      .input("camera", {"1", "3", "8", "4"})
                      .input("lidar", {"1", "1", "8", "4"})
                      .constant("step", floats({}, {0.125}))
                      .constant("zero", Tensor(DType::kI8, {}))
                      .constant("steps", steps)
                      .node("both", "Concat", {"camera", "lidar", "camera", "lidar"}, {{"axis", 1}})
                      .node("q", "QuantizeLinear", {"both", "step", "zero"})
                      .node("x", "DequantizeLinear", {"q", "step", "zero"})
                      .node("w", "DequantizeLinear", {"steps", "step", "zero"})
                      .node("middle", "Conv", {"x", "w"}, {{"pads", Integers{3, 3, 3, 3}}}));
    // Three proposals, which score as the first six cells do.
    save("head.bbox", ModelWriter()
                          .input("middle", {"1", "1", "8", "4"})
                          .constant("cells", tensor_from_integers(DType::kI64, {1, 2, 3}, Integers{0, 1, 2, 3, 4, 5}))
                          .list("flat", {32})
                          .node("all", "Reshape", {"middle", "flat"})
                          .node("score", "Gather", {"all", "cells"})
                          .constant("rot", floats({1, 2, 3}, {1, -1, 0, 0, -1, 0}))
                          .constant("dim", floats({1, 3, 3}, {0, 1, 0, 0, 2, 0, 0, std::log(3.0), 0}))
                          .constant("reg", floats({1, 2, 3}, {1, 6.5, 100, 1, 0.25, 1}))
                          .constant("height", floats({1, 1, 3}, {0, 1, 0}))
                          .constant("vel", floats({1, 2, 3}, {0, 7, 0, 0, 8, 0}))
                          .output("vel")
                          .output("reg")
                          .output("rot")
                          .output("height")
                          .output("dim"));
  }

  void save(const std::string& name, const ModelWriter& model) const {
    std::ofstream(folder_ / (name + ".onnx"), std::ios::binary) << model.bytes();
  }
  std::string models() const { return folder_ / ""; }
  BevFusion open(const BevSettings& settings = small_bev_settings(), const std::string& device = "cpu") const {
    return open_bevfusion(models(), {.settings = settings, .keep_stages = true}, {.device = device});
  }
  /// Each stage's precision on a GPU.
  std::vector<std::string> precisions(const BevAssemblyOptions& options) const {
    const BevNetwork network =
        assemble_bev_network(import_bev_models(BevSources::read(models()), small_bev_settings(), false), options);
    std::vector<std::string> names;
    names.reserve(network.description.stages.size());
    for (const BevStage& stage : network.description.stages) names.push_back(stage.precision);
    return names;
  }

 private:
  TemporaryFolder folder_;
};

/// They give the three proposals the scores (0.25, 0), (0.5, 0.75) and (0.875, 0).
std::vector<double> scoring_points() {
  return {-3.5, -1.5, 0, 0.25, -3.5, -0.5, 0, 0.5, -2.5, -1.5, 0, 0.75, -3.5, 0.5, 0, 0.875};
}

TEST_F(BevFusionTest, BoxesAreDecodedSortedAndFiltered) {
  BevFusion network = open();
  const BevResult result = network.run(small_bev_frame(scoring_points()));
  ASSERT_EQ(result.boxes.size(), 2);  // The best proposal lies out of range.
  const Box3d& box = result.boxes[0];
  const std::vector<float> expected = {
      2.5, -1.75, -0.5, std::exp(1.0F), std::exp(2.0F), 3, 7, 8, -0.75F * std::numbers::pi_v<float>, 0.75};
  EXPECT_THAT((std::vector{box.x, box.y, box.z, box.width, box.length, box.height, box.velocity_x, box.velocity_y,
                           box.yaw, box.score}),
              ::testing::Pointwise(FloatNear(1e-6), expected));
  EXPECT_EQ(box.class_index, 1);
  EXPECT_EQ(result.boxes[1], (Box3d{-3, -1, -0.5, 1, 1, 1, 0, 0, std::numbers::pi_v<float> / 2, 0.25, 0}));
  EXPECT_THAT(result.active_sites, ElementsAre(4));
  EXPECT_THAT(result.stages.at("voxels").shape(), ElementsAre(4, 4));
  network.set_confidence(0.75);
  EXPECT_THAT(network.run(small_bev_frame(scoring_points())).boxes, ElementsAre(box));
}

TEST_F(BevFusionTest, ImagesAreCroppedAndNormalised) {
  BevSettings settings = small_bev_settings();
  settings.image_mean[2] = 0.5, settings.image_std[2] = 0.25;
  BevFrame frame = small_bev_frame();
  frame.images[1].format = PixelFormat::kBgr;
  const std::vector<double> img = to_doubles(open(settings).run(frame).stages.at("img"));
  for (int i = 0; i < 48; ++i) {
    const int camera = i / 24, channel = i / 8 % 3, row = i / 4 % 2 + 1, column = i % 4 + 2;
    const double level = frame.images[camera].pixels[(row * 8 + column) * 3 + (camera == 1 ? 2 - channel : channel)];
    EXPECT_NEAR(img[i], channel == 2 ? (level / 255 - 0.5) / 0.25 : level / 255, 1e-6) << i;
  }
}

TEST_F(BevFusionTest, TheNearestFinitePointGivesAPixelsDepth) {
  const BevResult result =
      open().run(small_bev_frame({3,   0, 0, 0, 2,         0, 0, 0, 50,    0, 0, 0, -8, 4, -4, 0,
                                  NAN, 0, 0, 0, -INFINITY, 0, 0, 0, -1e30, 0, 0, 0, 0,  0, 9,  0}));
  EXPECT_THAT(to_doubles(result.stages.at("depth")), ElementsAre(0, 2, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 8, 0));
  EXPECT_EQ(result.points_left_out, 6);
}

TEST_F(BevFusionTest, PoolingFollowsTheRaysOfThePresentCalibration) {
  BevFusion network = open();
  BevFrame frame = small_bev_frame({2, 0, 0, 0, -1, 0.5, -0.5, 0});
  for (const float shift : {0.0F, -1.0F}) {
    frame.calibration[0].camera_to_lidar[3] = shift;
    const TensorMap stages = network.run(frame).stages;
    const std::vector<double> features = to_doubles(stages.at("camera_feature"));
    const std::vector<double> weights = to_doubles(stages.at("camera_depth_weights"));
    std::vector<double> expected(size_t{3} * 8 * 4);
    for (int sample = 0; sample < 32; ++sample) {
      const int camera = sample / 16, pixel = sample % 8;
      const double ahead = (camera == 0 ? 1 : -1) * (sample / 8 % 2 == 0 ? 1.5 : 4.5);
      // Truncation takes the back camera's far samples, at x = -4.5, into the first cell.
      const auto x = static_cast<int>(ahead + (camera == 0 ? shift : 0) + 4);
      const auto y = static_cast<int>(-ahead * (pixel % 4 + 2 - 3.5) / 2 + 2);
      for (int channel = 0; channel < 3 && x < 8 && y >= 0 && y < 4; ++channel)
        expected[(channel * 8 + x) * 4 + y] += weights[sample] * features[(camera * 8 + pixel) * 3 + channel];
    }
    EXPECT_GT(expected[0], 0);
    EXPECT_THAT(to_doubles(stages.at("feat_in")), ::testing::Pointwise(::testing::DoubleNear(1e-6), expected));
  }
}

TEST_F(BevFusionTest, NoPointsGiveAnEmptyMap) {
  BevFusion network = open();
  BevFrame frame = small_bev_frame(scoring_points());
  network.run(frame);
  frame.points = {};
  const BevResult result = network.run(frame);
  EXPECT_THAT(to_doubles(result.stages.at("lidar")), Each(0));
  EXPECT_THAT(to_doubles(result.stages.at("depth")), Each(0));
  EXPECT_THAT(result.boxes, ElementsAre());
}

TEST_F(BevFusionTest, ABadFrameIsRefusedAndLeavesNoTrace) {
  BevFusion network = open();
  const BevFrame good = small_bev_frame(scoring_points());
  const std::vector<Box3d> boxes = network.run(good).boxes;
  const std::vector<double> five_voxels = {0, 0, 0, 1, 1, 0, 0, 1, 2, 0, 0, 1, 3, 0, 0, 1, 0, 1, 0, 1};
  const std::pair<std::function<void(BevFrame&)>, const char*> cases[] = {
      {[](BevFrame& f) { f.points = Tensor(DType::kF32, {9, 4}); }, "has 9 points, and there is room for 8"},
      {[&](BevFrame& f) { f.points = floats({5, 4}, five_voxels); }, "fills 5 voxels, and there is room for 4"},
      {[](BevFrame& f) { f.points = Tensor(DType::kF32, {2, 5}); }, "takes float32 or float16 [N, 4]"},
      {[](BevFrame& f) { f.images.pop_back(); }, "one from each of 2 cameras"},
      {[](BevFrame& f) { f.images[1] = {}; }, "no image from camera 'back'"},
      {[](BevFrame& f) { f.images[0].width = 4; }, "'front' is 4 by 4 pixels"},
      {[](BevFrame& f) { f.calibration.clear(); }, "has 0 cameras' calibration"},
      {[](BevFrame& f) { f.calibration[1].intrinsics[0] = 0; }, "is singular"},
      {[](BevFrame& f) { f.calibration[1].camera_to_lidar = {}; }, "is singular"},
      {[](BevFrame& f) { f.calibration[0].lidar_to_image = Matrix4{1, 2, 3, 0, 2, 4, 6, 0, 0, 0, 1}; }, "is singular"},
      {[](BevFrame& f) { f.calibration[0].camera_to_lidar[7] = NAN; }, "is not finite"},
      {[](BevFrame& f) { f.calibration[0].camera_to_lidar[12] = 2; }, "If it is transposed"},
      {[](BevFrame& f) { f.calibration[0].image_augmentation = f.calibration[0].intrinsics; }, "crop at (2, 1)"}};
  for (const auto& [spoil, message] : cases) {
    BevFrame frame = good;
    spoil(frame);
    EXPECT_THAT(error_of(ErrorCode::kInvalidArgument, [&] { network.run(frame); }), HasSubstr(message));
    EXPECT_EQ(network.run(good).boxes, boxes);
  }
}

TEST_F(BevFusionTest, AProjectionThatDisagreesIsRefused) {
  BevFusion network = open();
  const auto run_with = [&](const Matrix4& lidar_to_image) {
    BevFrame frame = small_bev_frame();
    frame.calibration[0].lidar_to_image = lidar_to_image;
    network.run(frame);
  };
  const auto refusal = [&](const Matrix4& matrix) {
    return error_of(ErrorCode::kInvalidArgument, [&] { run_with(matrix); });
  };
  EXPECT_THAT(refusal({5.5, -2, 0, 0, 1.5, 0, -2, 0, 1, 0, 0, 0, 0, 0, 0, 1}),
              AllOf(HasSubstr("'front'"), HasSubstr("2 pixels and 0% of the depth")));
  EXPECT_THAT(refusal({7, -4, 0, 0, 3, 0, -4, 0, 2, 0, 0, 0, 0, 0, 0, 1}), HasSubstr("0 pixels and 100% of the depth"));
  EXPECT_NO_THROW(run_with({3.502, -2, 0, 0.001, 1.5, 0, -2, 0, 1, 0, 0, 0, 0, 0, 0, 1}));
}

TEST_F(BevFusionTest, SettingsAreCheckedAgainstTheModels) {
  const std::pair<std::function<void(BevSettings&)>, const char*> cases[] = {
      {[](BevSettings& s) { s.voxel_size[0] = 2; }, "make one of 4x4x1"},
      {[](BevSettings& s) { s.cameras.pop_back(); }, "follows from the setting cameras"},
      {[](BevSettings& s) { s.depth_step = 1; }, "[2, 4, 2, 4] follows from"},
      {[](BevSettings& s) { s.image_crop[0] = 6; }, "from image_crop reach 10"},
      {[](BevSettings& s) { s.pool_cell_size[1] = 2; }, "[1, 3, 8, 2] follows from"},
      {[](BevSettings& s) { s.head_stride = 2; }, "head_stride"},
      {[](BevSettings& s) { s.classes.pop_back(); }, "the setting classes"}};
  for (const auto& [spoil, message] : cases) {
    BevSettings settings = small_bev_settings();
    spoil(settings);
    EXPECT_THAT(error_of(ErrorCode::kInvalidArgument, [&] { open(settings); }), HasSubstr(message));
  }
  std::filesystem::remove(models() + "fuser.onnx");
  EXPECT_THAT(error_of(ErrorCode::kInvalidFile, [&] { open(); }), HasSubstr("lacks fuser.onnx"));
}

TEST_F(BevFusionTest, OnlySettingsThatChangeNoBoxMayBeLeftOut) {
  const CompileOptions options = {.device = "cpu"};
  EXPECT_THAT(error_of(ErrorCode::kInvalidArgument, [&] { open_bevfusion(models(), {}, options); }),
              HasSubstr("has no bevfusion.json"));

  std::string text = format_bev_settings(small_bev_settings());
  const size_t setting = text.find("\"confidence\"");
  text.insert(text.find(',', setting) + 1, "\n").insert(setting, "// ");
  std::ofstream(models() + "bevfusion.json") << "\xEF\xBB\xBF" << text;
  EXPECT_EQ(open_bevfusion(models(), {}, options).settings(), small_bev_settings());
}

TEST_F(BevFusionTest, EachStageHasItsPrecision) {
  EXPECT_THAT(precisions({BuildOptions{.precision = Precision::kInt8}, {{"camera", Precision::kFp32}}}),
              ElementsAre("fp16", "fp16", "fp32", "fp32", "fp32", "fp16", "fp16", "int8", "fp16", "fp32"));
  const auto refusal = [&](const BevAssemblyOptions& options) {
    return error_of(ErrorCode::kInvalidArgument, [&] { precisions(options); });
  };
  EXPECT_THAT(refusal({BuildOptions(), {{"head", Precision::kInt8}}}), HasSubstr("head.bbox.onnx' can run in int8"));
  EXPECT_THAT(refusal({BuildOptions(), {{"pool", Precision::kFp32}}}), HasSubstr("the stage 'pool'"));
  EXPECT_THAT(refusal({BuildOptions{.precision = Precision::kInt8, .layer_precisions = {{"fuser/*"}}}}),
              HasSubstr("no layer of the five models"));
  EXPECT_THAT(refusal({BuildOptions{.layer_precisions = {{"neck/*"}}}}), HasSubstr("matches nothing"));
}

TEST_F(BevFusionTest, EveryStageIsTimed) {
  const BevTimes times = open().time(small_bev_frame(scoring_points()), 1);
  ASSERT_EQ(times.stages.size(), kBevStageNames.size());
  for (const BevStage& stage : times.stages) EXPECT_GT(stage.median_ms, 0) << stage.name;
}

TEST_F(BevFusionTest, ASavedEngineMatchesTheCpu) {
  TENON_SKIP_WITHOUT_GPU();
  const std::string path = models() + "whole.engine";
  build_bevfusion(models(), path, {.settings = small_bev_settings(), .keep_stages = true}, {});
  BevFusion network(Engine::load(path));
  for (const BevFrame& frame : {small_bev_frame(scoring_points()), small_bev_frame({2, 0, 0, 1}), small_bev_frame()}) {
    const BevResult expected = open().run(frame), actual = network.run(frame);
    for (const auto& [name, tensor] : expected.stages)
      EXPECT_LT(relative_error(actual.stages.at(name), tensor), 2e-3) << name;
    EXPECT_EQ(actual.boxes.size(), expected.boxes.size());
    EXPECT_EQ(network.run(frame).boxes, actual.boxes);
  }
  EXPECT_THAT(error_of(ErrorCode::kInvalidArgument, [&] { Session::open(path); }), HasSubstr("tenon bevfusion"));
}

}  // namespace
}  // namespace tenon::testing
