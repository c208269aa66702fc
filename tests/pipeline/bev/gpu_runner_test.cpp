// What a BEVFusion frame asks of the driver. The program has no kernels: tests/api checks results.
#include "base/sparse_status.h"
#include "pipeline/bev/network.h"
#include "runtime/engine.h"
#include "support/bev_scene.h"
#include "support/errors.h"
#include "support/stand_in.h"

namespace tenon::testing {
namespace {

BevDescription small_network() {
  BevDescription network = {small_bev_settings(), 4, {4, 2}, {4, 2}};
  for (const std::string_view name : kBevStageNames) network.stages.push_back({std::string(name), "fp16"});
  return network;
}

Engine engine_with(Settings settings) {
  const std::vector<Port> outputs = {{std::string(kBoxesOutput), DType::kF32, {0, kBoxNumbers}},
                                     {std::string(kPointsLeftOutOutput), DType::kI32, {1}},
                                     {std::string(kSparseStatusOutput), DType::kI32, {4}},
                                     {std::string(kActiveSitesOutput), DType::kI32, {1}}};
  const Program program = {std::string(kNetworkProgram), {{}, small_network().inputs(), outputs}};
  return engine_from_plan({.arch = "sm_90", .programs = {program}}, 0, {}, std::move(settings));
}

using BevOnDriver = StandInTest;

TEST_F(BevOnDriver, GeometryIsSentOnlyWhenTheCalibrationChanges) {
  BevFusion network(engine_with(save_bev_description(small_network())));
  EXPECT_EQ(network.settings(), small_bev_settings());
  BevFrame frame = small_bev_frame({1, 1, 0, 1});
  const auto calls_in_a_run = [&] {
    stand_in::control().calls.clear();
    network.run(frame);
    return stand_in::control().calls;
  };
  auto first = calls_in_a_run(), second = calls_in_a_run();
  frame.calibration[1].camera_to_lidar[3] = 0.5;
  auto moved = calls_in_a_run();
  const auto uploads = [](auto& calls) { return calls["cuMemcpyHtoD"] + calls["cuMemcpyHtoDAsync"]; };
  EXPECT_EQ(uploads(first), uploads(second) + 3);
  EXPECT_EQ(uploads(moved), uploads(first));
  EXPECT_EQ(second["cuMemAlloc"] + second["cuMemAllocHost"], 0);
  EXPECT_EQ(second["cuStreamSynchronize"], 1);
  EXPECT_EQ(network.time(frame, 2).stages.size(), kBevStageNames.size());
}

TEST_F(BevOnDriver, AnEngineMustFitItsDescription) {
  EXPECT_THAT(error_of(ErrorCode::kInvalidArgument, [] { BevFusion{engine_with({})}; }), HasSubstr("not a whole"));
  BevDescription larger = small_network();
  larger.settings.max_points += 1;
  EXPECT_THAT(error_of(ErrorCode::kInvalidFile, [&] { BevFusion{engine_with(save_bev_description(larger))}; }),
              HasSubstr("do not fit its network"));
}

}  // namespace
}  // namespace tenon::testing
