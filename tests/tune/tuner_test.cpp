#include "tune/tuner.h"

#include <gtest/gtest.h>

#include "compiler/schedule.h"
#include "ir/builder.h"
#include "kernels/task/families.h"
#include "support/gpu.h"
#include "support/stand_in.h"
#include "support/temporary_folder.h"
#include "tune/linker.h"

namespace tenon::testing {
namespace {

/// Three layers of one shape, the last two with the same weights.
std::vector<Group> three_layers(const Target& target) {
  Graph graph;
  Builder b(graph);
  ValueId x = b.input("x", DType::kF16, {96, 128});
  for (const int seed : {1, 2, 2})
    x = b.add(MatMul{Multiply::kF16}, {x, b.constant(random_tensor(DType::kF16, {128, 128}, seed))}, DType::kF16,
              {96, 128});
  b.output("y", x);
  return make_schedule(graph, target).groups;
}

TEST(Tuner, WithoutAGpuTakesTheBestEstimateAndEqualPartsAreStoredOnce) {
  const Target target = target_for("sm_86", KernelSet::kBest);
  const std::vector<Group> groups = three_layers(target);
  KernelStore kernels(Jit(device_headers(), Cache("")), target.arch);
  const std::vector<Launch> launches = choose_kernels(groups, target, kernels, {});
  ASSERT_EQ(launches.size(), 3);
  compile_launches(launches, kernels);
  EXPECT_EQ(launches[0].step.info.variant, candidates_for(groups[0], target)[0].variant);
  EXPECT_TRUE(launches[0].step.info.variant.starts_with("mma"));
  EXPECT_EQ(launches[0].step.info.tuned_us, 0);

  Linker linker(target);
  const auto constants = pack_constants(launches, false);
  for (size_t i = 0; i < launches.size(); ++i)
    linker.link(launches[i], kernels[launches[i]].image, constants[i], std::vector<Address>(4));
  const Plan plan = std::move(linker).finish({});
  EXPECT_EQ(plan.kernels.size(), 1);
  EXPECT_EQ(plan.constants.size(), 2 * 128 * 128 * 2);
}

TEST(Tuner, ReportsNoCompilingWhenTheCacheHasEveryKernel) {
  const Target target = target_for("sm_86", KernelSet::kBest);
  const std::vector<Group> groups = three_layers(target);
  const TemporaryFolder folder;
  for (const int expected : {1, 0}) {
    KernelStore kernels(Jit(device_headers(), Cache(folder.path())), target.arch);
    int reports = 0;
    compile_launches(choose_kernels(groups, target, kernels, {}), kernels,
                     [&](std::string_view, int, int) { ++reports; });
    EXPECT_EQ(reports, expected);
  }
}

TEST(TunerOnTheStandIn, TriesFewerCandidatesForTheQuickestOfManyLayers) {
  in_new_process({{"TENON_CUDA_DRIVER", TENON_STAND_IN_PATH}}, [] {
    // They differ only in their typical sizes, so few kernels are compiled.
    constexpr int kLayers = 60;
    const Target target = target_for("sm_90a", KernelSet::kBest);
    std::vector<Group> groups;
    for (int layer = 0; layer < kLayers; ++layer) {
      Graph graph;
      Builder b(graph);
      const ValueId x = b.input("x", DType::kF16, {b.symbol(format("n{}", layer), 1, 2000 + 10 * layer, 4000), 1024});
      b.output("y", b.elementwise({x}, [](auto v) { return v[0] * v[0]; }));
      groups.push_back(make_schedule(graph, target).groups.at(0));
    }
    KernelStore kernels(Jit(device_headers(), Cache("")), target.arch);
    std::vector<int> tried(kLayers);
    const auto count = [&](std::string_view line) {
      ++tried.at(std::stoi(std::string(line.substr(line.find("[n") + 2))));
    };
    choose_kernels(groups, target, kernels, {.device = 0, .shortlist = 3, .log = count});
    std::vector<int> expected(kLayers, 3);
    std::fill_n(expected.begin(), 3 * (kLayers - 48), 2);
    EXPECT_EQ(tried, expected);
  });
}

TEST(TunerOnGpu, TimesEachProblemOnceAndRemembersIt) {
  TENON_SKIP_WITHOUT_GPU();
  const Target target = target_for(native_arch(device_info(0)), KernelSet::kBest, device_info(0));
  const std::vector<Group> groups = three_layers(target);
  KernelStore kernels(Jit(device_headers(), Cache("")), target.arch);
  const TemporaryFolder folder;
  int timed = 0;
  const TuneOptions options = {.device = 0,
                               .timings = Cache(folder.path()),
                               .shortlist = 3,
                               .notice = [](std::string_view message) { ADD_FAILURE() << message; },
                               .log = [&](std::string_view) { ++timed; }};
  const StepInfo first = choose_kernels(groups, target, kernels, options)[2].step.info;
  const StepInfo second = choose_kernels(groups, target, kernels, options)[2].step.info;
  EXPECT_EQ(timed, 3);
  EXPECT_GT(first.tuned_us, 0);
  EXPECT_EQ(first.tuned_us, second.tuned_us);
  EXPECT_EQ(first.variant, second.variant);
}

TEST(TunerOnGpu, TrialsHoldForScratchAndForUpdatesInPlace) {
  TENON_SKIP_WITHOUT_GPU();
  const Target target = target_for(native_arch(device_info(0)), KernelSet::kBest, device_info(0));
  Graph graph;
  Builder b(graph);
  // Enough tiles for three levels of the scan's tree, and for more blocks than run at once.
  const Shape shape = {9000004};
  const ValueId x = b.input("x", DType::kF32, shape), indices = b.input("indices", DType::kI32, shape);
  b.output("sums", b.scan(x, {0}));
  b.output("bins", b.scatter(b.input("start", DType::kF32, {100}), indices, x, {0, Reduction::kSum}));
  b.output("top", b.sort(x, {0, true}, 5));
  const std::vector<Group> groups = make_schedule(graph, target).groups;
  KernelStore kernels(Jit(device_headers(), Cache("")), target.arch);
  const TuneOptions options = {
      .device = 0, .timings = Cache(""), .notice = [](std::string_view message) { ADD_FAILURE() << message; }};
  const std::vector<Launch> launches = choose_kernels(groups, target, kernels, options);
  EXPECT_TRUE(launches.at(1).step.info.variant.starts_with("look-back"));
  EXPECT_TRUE(launches.at(3).step.info.variant.starts_with("histogram"));
}

}  // namespace
}  // namespace tenon::testing
