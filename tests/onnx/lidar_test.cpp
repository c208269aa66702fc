// From points, through voxels, into a sparse network.
#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>

#include "cpu/cpu.h"
#include "ir/voxels.h"
#include "onnx/model_writer.h"
#include "onnx/sparse_network.h"

namespace tenon::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;
using Integers = ModelWriter::Integers;

constexpr int64_t kRoom = 8;
constexpr VoxelSettings kSettings = {{-1, 0, 0}, {1, 3, 1}, {1, 1, 1}, 2, 3};

/// Gives each voxel's fourth feature, on a grid with a level to spare.
SparseNetwork fourth_feature(bool zyx) {
  ModelWriter model(11);
  model.input("x", {"1", "4"})
      .constant("w", tensor_from_doubles(DType::kF32, {1, 1, 1, 1, 4}, std::vector<double>{0, 0, 0, 1}))
      .node("a", "SparseConvolution", {"x", "w"},
            {{"subm", 1}, {"kernel_size", Integers{1, 1, 1}}, {"input_spatial_shape", Integers{2, 3, 2}}})
      .node("y", "ScatterDense", {"a"}, {{"format", zyx ? "zyx" : "xyz"}});
  return SparseNetwork({.name = "lidar.onnx", .onnx = Bytes::own(model.bytes())});
}

TensorMap run_on(std::vector<double> points, int64_t count, bool zyx = false,
                 const VoxelSettings& settings = kSettings) {
  Graph graph;
  SparseBuilder builder(graph);
  const SparseNetwork network = fourth_feature(zyx);
  const ValueId cloud = builder.input("points", DType::kF32, {kRoom, 4});
  const Voxels voxels =
      voxelize(builder, cloud, builder.input("count", DType::kI32, {1}), settings, network.grid(), network.is_zyx());
  builder.output("dense", network.lower(builder, voxels.tensor).front());
  builder.output("left out", voxels.points_left_out);
  builder.output(std::string(kSparseStatusOutput), builder.status());
  verify(graph);
  points.resize(4 * kRoom, 0.5);
  const TensorMap outputs = cpu::run(graph, {{"points", tensor_from_doubles(DType::kF32, {kRoom, 4}, points)},
                                             {"count", tensor_from_integers(DType::kI32, {1}, {&count, 1})}});
  check_sparse_status(outputs);
  return outputs;
}

TEST(Lidar, AVoxelIsTheMeanOfItsFirstPoints) {
  const std::vector<double> points = {0.5, 2.5, 0, 10, -1, 0, 0.9, 7, 0, 2, 0, 20, 0.1, 2.1, 0.1, 1000};
  EXPECT_THAT(to_doubles(run_on(points, 4).at("dense")), ElementsAre(7, 0, 0, 0, 0, 0, 0, 0, 0, 0, 15, 0));
  EXPECT_THAT(to_doubles(run_on(points, 4, true).at("dense")), ElementsAre(7, 0, 0, 0, 0, 15, 0, 0, 0, 0, 0, 0));
}

TEST(Lidar, PointsThatAreFarOrNotFiniteAreCounted) {
  const TensorMap outputs =
      run_on({NAN, 0, 0, 1, 0, 1e30, 0, 1, 0, 0, 1, 1, -1.01, 0, 0, 1, 0, 0, 0, INFINITY, 0, 0, 0, 3}, 6);
  EXPECT_THAT(to_integers(outputs.at("left out")), ElementsAre(5));
  EXPECT_THAT(to_doubles(outputs.at("dense")), ElementsAre(0, 0, 0, 0, 0, 0, 3, 0, 0, 0, 0, 0));
}

TEST(Lidar, NoPointsGiveZeros) { EXPECT_THAT(to_doubles(run_on({}, 0).at("dense")), ::testing::Each(0)); }

TEST(Lidar, PassingABoundIsAnError) {
  const std::vector<double> four_voxels = {0, 0, 0, 1, 0, 1, 0, 1, 0, 2, 0, 1, -1, 0, 0, 1};
  EXPECT_NO_THROW(run_on(four_voxels, 3));
  EXPECT_THAT([&] { run_on(four_voxels, 4); },
              ThrowsMessage<Error>(HasSubstr("fills 4 voxels, and there is room for 3")));
  EXPECT_NO_THROW(run_on({}, kRoom));
  EXPECT_THAT([] { run_on({}, kRoom + 1); }, ThrowsMessage<Error>(HasSubstr("has 9 points, and there is room for 8")));
}

TEST(Lidar, SettingsMustFitTheGrid) {
  for (const float size : {0.5F, 0.0F, -1.0F, NAN}) {
    VoxelSettings settings = kSettings;
    settings.size[1] = size;
    EXPECT_THAT([&] { run_on({}, 0, false, settings); }, ThrowsMessage<Error>(HasSubstr("along y")));
  }
}

}  // namespace
}  // namespace tenon::testing
