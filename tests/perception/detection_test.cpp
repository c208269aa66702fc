#include <gtest/gtest.h>

#include <filesystem>

#include "compiler/schedule.h"
#include "ir/builder.h"
#include "passes/passes.h"
#include "perception/detection/decode_graph.h"
#include "perception/detection/stage.h"
#include "pipeline/detection/masks.h"
#include "runtime/engine.h"
#include "support/errors.h"
#include "support/gpu.h"
#include "support/temporary_folder.h"

namespace tenon::testing {
namespace {

using ::testing::ElementsAre;

TEST(Decoding, IsThreeKernelsAndNoHostStep) {
  for (const auto& [layout, shape] :
       {std::pair{HeadLayout::kYolov8, Shape{1, 84, 8400}}, std::pair{HeadLayout::kEndToEnd, Shape{1, 300, 6}}}) {
    const Head head = {.layout = layout, .classes = 80, .candidates = {{"y", DType::kF32, shape}}};
    Graph graph = decode_graph(head, {.layout = layout, .classes = 80}, 1);
    optimize(graph);
    EXPECT_EQ(make_schedule(graph, target_for("sm_90a", KernelSet::kBest)).groups.size(), 3U) << to_string(graph);
  }
}

TEST(DetectorSettings, KeepTheirSavedForm) {
  const DetectorSettings settings = {DetectionTask::kPose,
                                     HeadLayout::kEndToEnd,
                                     2,
                                     {17, 3},
                                     {480, 640},
                                     2000,
                                     {0.5F, 0.25F, true, 7, std::vector{1}}};
  const std::string saved =
      R"({"agnostic":true,"classes":2,"confidence":0.5,"input":[480,640],"iou":0.25,"keypoints":[17,3],)"
      R"("layout":"end2end","max_detections":7,"places":2000,"task":"pose","wanted":[1]})";
  EXPECT_EQ(save_detector(settings), saved);
  EXPECT_EQ(load_detector(saved), settings);
  EXPECT_THAT(error_of(ErrorCode::kInvalidFile, [] { load_detector("{}"); }), HasSubstr("Build it again"));
}

TEST(Masks, FollowAWarp) {
  // The network sees the frame turned by a quarter, so its left half is the frame's top half.
  const Tensor prototypes = tensor_from_doubles(DType::kF16, {1, 2, 2}, std::vector{1.0, -1.0, 1.0, -1.0});
  const Mask mask = make_mask(prototypes, std::vector{2.0F}, {4, 4}, {{0, -1, 4, 1, 0, 0}}, {0.5F, 0.5F, 3, 4});
  EXPECT_THAT((std::array{mask.left, mask.top, mask.width, mask.height}), ElementsAre(1, 1, 2, 3));
  EXPECT_THAT(mask.pixels, ElementsAre(1, 1, 0, 0, 0, 0));
}

/// An engine of 8x8 pixels that finds a box in its middle for each channel, scored by the channel's mean.
Engine colour_detector(KernelSet kernels) {
  Graphs graphs = {.programs = {{std::string(kNetworkProgram)}},
                   .metadata = {{"task", "detect"}, {"names", "{0: 'red', 1: 'green', 2: 'blue'}"}}};
  Builder builder(graphs.programs[0].graph);
  const ValueId image = builder.input("x", DType::kF32, {1, 3, 8, 8});
  const ValueId means = builder.reshape(builder.reduce(image, Reduction::kMean, {2, 3}), {1, 3, 1});
  const ValueId box = builder.constant(tensor_from_doubles(DType::kF32, {1, 4, 1}, std::vector{4.0, 4.0, 2.0, 4.0}));
  builder.output("y", builder.concat({box, means}, 1));
  add_detector_stages(graphs, {}, nullptr);
  const EngineContents contents = {.settings = graphs.settings,
                                   .plans = compile(graphs.programs, {.kernels = kernels}, {0, {}, ""})};
  return engine_from_file({serialize_engine(contents), "colours"}, 0);
}

void expect_detector_works(KernelSet kernels) {
  const Engine engine = colour_detector(kernels);
  std::vector<uint8_t> pixels(size_t{16} * 16 * 3);
  for (size_t i = 0; i < pixels.size(); i += 3) pixels[i] = 204;
  const Frame frame = {.pixels = pixels.data(), .width = 16, .height = 16, .format = PixelFormat::kBgr};

  Detector detector(engine);
  EXPECT_EQ(detector.task(), DetectionTask::kDetect);
  for (const auto& found : {detector.detect(frame), detector.detections(detector.pipeline().submit(frame).get())}) {
    ASSERT_EQ(found.size(), 1U);
    EXPECT_EQ(detector.labels().at(found[0].class_index), "blue");
    EXPECT_NEAR(found[0].score, 0.8, 1e-5);
    EXPECT_THAT(found[0].box, ElementsAre(6, 4, 10, 12));
  }
  EXPECT_TRUE(detector.detections({.status = FrameStatus::kDropped}).empty());
  EXPECT_TRUE(Detector(engine, {.confidence = 0.9F}).detect(frame).empty());
  EXPECT_TRUE(Detector(engine, {.classes = std::vector{0, 1}}).detect(frame).empty());
  EXPECT_THAT(error_of(ErrorCode::kInvalidArgument, [&] { Detector(engine, {.iou = 70}); }), HasSubstr("0 to 1"));
}

TEST(Detector, OnTheStandIn) {
  // In a process of its own, since a process opens its driver once.
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto run = [] {
    const std::filesystem::path built = std::filesystem::canonical("/proc/self/exe").parent_path();
    const TemporaryFolder folder;
    setenv("TENON_CUDA_DRIVER", (built / "libtenon_stand_in_driver.so").c_str(), 1);
    setenv("TENON_NVRTC", (built / "libtenon_stand_in_nvrtc.so").c_str(), 1);
    setenv("TENON_STAND_IN_KERNELS", (folder / "").c_str(), 1);
    expect_detector_works(KernelSet::kGeneric);
    return HasFailure() ? 1 : 0;
  };
  EXPECT_EXIT(std::_Exit(run()), ::testing::ExitedWithCode(0), "");
}

TEST(Detector, OnGpu) {
  TENON_SKIP_WITHOUT_GPU();
  expect_detector_works(KernelSet::kBest);
}

}  // namespace
}  // namespace tenon::testing
