// What the runtime asks of the driver, as the stand-in sees it.
#include <random>

#include "driver/device.h"
#include "runtime/diamond.h"
#include "runtime/edges.h"
#include "runtime/timing.h"
#include "support/errors.h"
#include "support/stand_in.h"

namespace tenon::testing {

void DeviceTest::SetUp() { use_stand_in(); }
void DeviceTest::TearDown() { expect_stand_in_is_clean(); }

Plan axpy_plan() {
  return {.arch = "compute_75",
          .dependent_launch = true,
          .kernels = {{"axpy", Bytes::own(std::string("host:" TENON_TEST_KERNELS_PATH))}}};
}

namespace {

using stand_in::control;
using stand_in::LaunchRecord;
using ::testing::DoubleNear;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::IsEmpty;
using LaunchTest = StandInTest;

/// One field of each launch of a run, in the order that they ran.
template <class Field>
std::vector<int> launches_of(const Plan& plan, Field field, const LaunchOptions& options = {}) {
  control().record_launches = true;
  const Tensor x = whole_numbers(40, 1);
  EXPECT_TRUE(is_multiple(Context(engine_from_plan(plan, 0, options)).run({{"x", x}}).at("y"), x));
  std::vector<int> values;
  for (const LaunchRecord& launch : std::exchange(control().launches, {})) values.push_back(launch.*field);
  return values;
}

TEST_F(LaunchTest, EdgesFollowTheOptions) {
  Plan plan = diamond_plan();
  const auto dependent = &LaunchRecord::dependent_edges;
  const auto plain = &LaunchRecord::plain_edges;
  EXPECT_THAT(launches_of(plan, dependent), ElementsAre(0, 1, 1, 2));
  EXPECT_THAT(launches_of(plan, plain), Each(0));
  EXPECT_THAT(launches_of(plan, dependent, {.branches = false}), ElementsAre(0, 1, 1, 1));
  EXPECT_THAT(launches_of(plan, plain, {.dependent_launch = false}), ElementsAre(0, 1, 1, 2));
  control().calls.clear();
  EXPECT_THAT(launches_of(plan, dependent, {.graphs = false}), ElementsAre(0, 1, 1, 1));
  EXPECT_EQ(control().calls["cuGraphCreate"], 0);
  plan.dependent_launch = false;
  EXPECT_THAT(launches_of(plan, dependent), Each(0));
}

TEST_F(LaunchTest, AnOlderDriverGetsPlainEdges) {
  in_new_process({{"TENON_STAND_IN_VERSION", "12020"}},
                 [] { EXPECT_THAT(launches_of(diamond_plan(), &LaunchRecord::plain_edges), ElementsAre(0, 1, 1, 2)); });
}

TEST_F(LaunchTest, AnOlderGpuGetsPlainEdges) {
  in_new_process({{"TENON_STAND_IN_CAPABILITY", "86"}},
                 [] { EXPECT_THAT(launches_of(diamond_plan(), &LaunchRecord::plain_edges), ElementsAre(0, 1, 1, 2)); });
}

TEST_F(LaunchTest, PersistentGridsShrinkToWholeResidentClusters) {
  Plan plan = diamond_plan();
  std::vector<Step>& steps = plan.programs[0].steps;
  steps[0].persistent = steps[1].persistent = true;
  steps[1].cluster = 3;
  steps[2].cluster = 10;
  for (const bool graphs : {false, true}) {
    const LaunchOptions options = {.graphs = graphs, .branches = false};
    EXPECT_THAT(launches_of(plan, &LaunchRecord::blocks, options), ElementsAre(8, 6, 40, 40));
    EXPECT_THAT(launches_of(plan, &LaunchRecord::cluster, options), ElementsAre(1, 3, 10, 1));
  }
}

TEST_F(LaunchTest, ThePartsOfAPersistentGridShareTheGpu) {
  Plan plan = diamond_plan();
  std::vector<Step>& steps = plan.programs[0].steps;
  for (Step& step : steps) step.persistent = true;
  // The GPU holds eight blocks. Three parts fill two turns with five each, and 100 parts need at least a block each.
  steps[0].grid[1] = 2, steps[1].grid[1] = 3, steps[2].grid[1] = 7, steps[3].grid[1] = 100;
  EXPECT_THAT(launches_of(plan, &LaunchRecord::blocks, {.branches = false}), ElementsAre(4, 5, 1, 1));
}

TEST_F(LaunchTest, PatchesOnlyTheNodesWhoseBuffersMoved) {
  Context context(engine_from_plan(diamond_plan(), 0));
  PortBuffers first = upload_ports(context, {{"x", whole_numbers(2, 1)}});
  PortBuffers second = upload_ports(context, {{"x", whole_numbers(2, 2)}});
  const int& patches = control().calls["cuGraphExecKernelNodeSetParams"];
  enqueue(context, first, nullptr);
  enqueue(context, first, nullptr);
  EXPECT_EQ(patches, 0);
  enqueue(context, second, nullptr);
  EXPECT_EQ(patches, 2);
  second.outputs = std::move(first.outputs);
  enqueue(context, second, nullptr);
  EXPECT_EQ(patches, 3);
  EXPECT_EQ(control().calls["cuGraphInstantiateWithFlags"], 1);
}

TEST_F(LaunchTest, NewShapesBuildNoGraphAndThoseThatComeBackGetTheirOwn) {
  Context context(engine_from_plan(diamond_plan(), 0));
  for (int64_t rows = 64; rows > 0; --rows) {
    context.run({{"x", whole_numbers(rows, 1)}});
    context.run({{"x", whole_numbers(64, 1)}});
  }
  EXPECT_EQ(control().calls["cuGraphInstantiateWithFlags"], 2);
}

TEST_F(LaunchTest, KeepsTheGraphsOfRecentShapesOnly) {
  Context context(engine_from_plan(diamond_plan(), 0));
  for (int64_t rows = 1; rows < 64; ++rows)
    for (const int64_t now : {rows, rows + 1, rows}) context.run({{"x", whole_numbers(now, 1)}});
  EXPECT_EQ(control().calls["cuGraphInstantiateWithFlags"], 1 + 63);
  EXPECT_EQ(control().calls["cuGraphExecDestroy"], 63 - 32);
}

TEST_F(LaunchTest, TakesOnlyTheConstantsAndOneArenaPerContext) {
  const Engine engine = engine_from_plan(diamond_plan(), 0);
  const Context first(engine);
  const Context second(engine);
  EXPECT_EQ(stand_in::allocated_bytes(), engine.constant_bytes() + 2 * engine.scratch_bytes());
}

/// The input's address plus 16, then the map's second word, then the integer 2^40.
std::vector<int64_t> report_on_map(int64_t rows, bool im2col) {
  Plan plan = diamond_plan();
  plan.kernels[0].entry = "report";
  Program& program = plan.programs[0];
  const Dim batch = program.signature.inputs[0].shape[0];
  const TensorMapRecipe recipe = {.base = {Address::Space::kInput, 0, 16},
                                  .dtype = DType::kF32,
                                  .sizes = {32, 32, batch},
                                  .strides_bytes = {128, 4096},
                                  .box = im2col ? std::vector{32, 8} : std::vector{32, 8, 1},
                                  .element_steps = {1, 1, 1},
                                  .swizzle_bytes = 128,
                                  .im2col = im2col,
                                  .lower_corner = {-1},
                                  .upper_corner = {-1}};
  program.signature.inputs[0].shape[1] = 2048;
  program.signature.outputs = {{"y", DType::kI64, {3}}};
  program.steps = {
      {.threads = 1, .arguments = {recipe, Scalar{int64_t{1} << 40, 8}, Address{Address::Space::kOutput}}}};
  Context context(engine_from_plan(plan, 0));
  const TensorMap inputs = {{"x", Tensor(DType::kF32, {rows, 2048})}};
  context.run(inputs);
  const PortBuffers moved = upload_ports(context, inputs);
  enqueue(context, moved, nullptr);
  std::vector<int64_t> words(3);
  moved.outputs[0].download(std::as_writable_bytes(std::span(words)));
  words[0] -= reinterpret_cast<int64_t>(moved.inputs[0].data());
  return words;
}

TEST_F(LaunchTest, TensorMapsFollowTheirBufferAndSmallOnesAreCorrected) {
  for (const bool im2col : {false, true}) {
    EXPECT_THAT(report_on_map(31, im2col), ElementsAre(16, ~(int64_t{1} << 21), int64_t{1} << 40));
    EXPECT_THAT(report_on_map(32, im2col), ElementsAre(16, -1, int64_t{1} << 40));
  }
}

TEST_F(LaunchTest, ANewDriversTensorMapsAreLeftAlone) {
  in_new_process({{"TENON_STAND_IN_VERSION", "13020"}}, [] { EXPECT_EQ(report_on_map(1, false)[1], -1); });
}

TEST_F(LaunchTest, RefusesAStepThatIsWrongOnlyAtSomeShapes) {
  const Dim rows = diamond_plan().programs[0].signature.inputs[0].shape[0];
  const auto refusal = [&](auto change) {
    Plan plan = diamond_plan();
    change(plan.programs[0].steps[1]);
    Context context(engine_from_plan(plan, 0));
    return error_of(ErrorCode::kInvalidFile, [&] { context.run({{"x", whole_numbers(9, 1)}}); });
  };
  EXPECT_THAT(refusal([&](Step& step) { step.grid[1] = rows * 8192; }), HasSubstr("73728 blocks along axis 1"));
  EXPECT_THAT(refusal([&](Step& step) { step.cluster = 2; }), HasSubstr("clusters of 2"));
  EXPECT_THAT(refusal([&](Step& step) { step.arguments[4] = Scalar{rows * (1 << 30)}; }), HasSubstr("in 4 bytes"));
  EXPECT_THAT(refusal([&](Step& step) { std::get<Address>(step.arguments[0]).offset_bytes = rows * 2; }),
              HasSubstr("18 bytes into a buffer of 16"));
}

TEST_F(LaunchTest, AnyFailingCallThrowsAndLeaksNothingAndTheContextGoesOn) {
  ASSERT_TRUE(has_gpu());
  const Tensor x = whole_numbers(2, 1);
  int failures = 0;
  for (bool failed = true; failed; failures += failed ? 1 : 0) {
    control().fail_function = "any";
    control().fail_countdown = failures + 1;
    std::optional<Context> context;
    try {
      context.emplace(engine_from_plan(diamond_plan(), 0));
      context->run({{"x", x}});
      PortBuffers buffers = upload_ports(*context, {{"x", whole_numbers(2, 2)}});
      time_runs(*context, buffers, {.iterations = 1, .warm_up = 0, .host_copies = true});
      time_steps(*context, buffers, {.iterations = 1, .warm_up = 0});
      failed = false;
      EXPECT_GT(control().fail_countdown, 0) << "a failure went unreported";
    } catch (const Error& error) {
      ASSERT_EQ(error.code(), ErrorCode::kOutOfMemory) << error.what();
    }
    control().fail_countdown = 0;
    ASSERT_TRUE(!context || is_multiple(context->run({{"x", x}}).at("y"), x)) << "after call " << failures + 1;
    context.reset();
    ASSERT_EQ(stand_in::live_handles(), 0U) << "after call " << failures + 1;
  }
  EXPECT_GT(failures, 50);
}

TEST_F(LaunchTest, TimesExactlyTheRunsAskedFor) {
  Plan plan = diamond_plan();
  plan.programs[0].steps[2].work = 0;
  Context context(engine_from_plan(plan, 0));
  PortBuffers buffers = upload_ports(context, {{"x", whole_numbers(1, 1)}});
  const auto about = [](double milliseconds) { return DoubleNear(milliseconds, 1e-6); };
  for (const int iterations : {1, 127, 128, 300}) {
    control().calls.clear();
    EXPECT_THAT(time_runs(context, buffers, {.iterations = iterations, .warm_up = 2}), Each(about(0.03)));
    EXPECT_EQ(control().calls["cuGraphLaunch"], iterations + 2);
  }
  EXPECT_THAT(time_runs(context, buffers, {.host_copies = true}), Each(about(0.034)));
  EXPECT_THAT(time_steps(context, buffers), ElementsAre(about(0.01), about(0.01), 0, about(0.01)));
  error_of(ErrorCode::kInvalidArgument, [&] { time_runs(context, buffers, {.iterations = 0}); });
}

/// For each node, a bit for each node that it waits for, directly or not.
std::vector<uint64_t> closure(const std::vector<std::vector<int>>& edges) {
  std::vector<uint64_t> before(edges.size());
  for (size_t node = 0; node < edges.size(); ++node)
    for (const int earlier : edges[node]) before[node] |= before[earlier] | uint64_t{1} << earlier;
  return before;
}

TEST(Edges, KeepExactlyThePlansOrderWithNoEdgeToSpare) {
  std::mt19937 random(7);
  for (int trial = 0; trial < 200; ++trial) {
    std::vector<Step> steps(30);
    std::vector<std::vector<int>> dependencies;
    std::vector<int> running;
    for (int i = 0; i < std::ssize(steps); ++i) {
      for (int count = random() % 4; i > 0 && count > 0; --count) steps[i].dependencies.push_back(random() % i);
      dependencies.push_back(steps[i].dependencies);
      if (random() % 3 != 0) running.push_back(i);
    }
    const auto edges = edges_between(steps, running);
    const auto planned = closure(dependencies);
    const auto actual = closure(edges);
    for (size_t node = 0; node < running.size(); ++node) {
      for (size_t other = 0; other < running.size(); ++other)
        ASSERT_EQ(actual[node] >> other & 1, planned[running[node]] >> running[other] & 1);
      for (const int& a : edges[node])
        for (const int& b : edges[node]) ASSERT_TRUE(&a == &b || (a != b && (actual[a] >> b & 1) == 0));
    }
  }
}

const DeviceInfo kRtx = {.name = "RTX", .capability = 89, .shared_bytes_per_block = 101376, .driver_version = 12080};

TEST(Fit, FollowsCudasRulesOfCompatibility) {
  for (const char* arch : {"sm_80", "sm_86", "sm_89", "compute_75", "compute_89"})
    EXPECT_THAT(why_not_fit({.arch = arch}, kRtx), IsEmpty());
  for (const char* arch : {"sm_75", "sm_90", "sm_86a", "compute_90", "compute_80a", "sm_", "sm_80x", "gfx90a", ""})
    EXPECT_THAT(why_not_fit({.arch = arch}, kRtx), HasSubstr("this GPU is sm_89")) << arch;
  EXPECT_THAT(why_not_fit({.arch = "sm_100f"}, {.capability = 103}), IsEmpty());
  EXPECT_THAT(why_not_fit({.arch = "sm_100f"}, {.capability = 120}), HasSubstr("for sm_100f"));
  EXPECT_THAT(why_not_fit({.arch = "sm_89", .driver_version = 13000}, kRtx),
              HasSubstr("CUDA 13.0 and this one is for CUDA 12.8"));
  EXPECT_THAT(why_not_fit({.arch = "sm_80", .shared_bytes = 150000}, kRtx), HasSubstr("150000 bytes of shared"));
}

TEST(Fit, MachineCodeNeverCrossesToOrFromTegra) {
  const auto fits = [](const char* arch, int capability) {
    return why_not_fit({.arch = arch}, {.capability = capability}).empty();
  };
  EXPECT_FALSE(fits("sm_80", 87) || fits("sm_86", 87) || fits("sm_87", 89) || fits("sm_100f", 101));
  EXPECT_TRUE(fits("sm_87", 87) && fits("sm_110", 110) && fits("compute_80", 87) && fits("sm_120", 121));
}

EngineFile file_with(const std::vector<std::pair<std::string, std::string>>& arch_and_gpu) {
  EngineContents contents;
  for (const auto& [arch, gpu] : arch_and_gpu) {
    Plan& plan = contents.plans.emplace_back(diamond_plan());
    plan.arch = arch;
    plan.tuned_on = gpu;
  }
  return {serialize_engine(contents), "a.engine"};
}

TEST_F(LaunchTest, ChoosesTheBestPlanOrSaysWhyNoneFits) {
  EXPECT_EQ(best_plan(file_with({{"compute_89", ""}, {"sm_80", ""}, {"sm_86", ""}, {"sm_90a", ""}}), kRtx), 2);
  EXPECT_EQ(best_plan(file_with({{"sm_89", ""}, {"sm_80", "RTX"}}), kRtx), 1);
  EXPECT_EQ(best_plan(file_with({{"sm_75", ""}, {"compute_75", ""}}), kRtx), 1);
  EXPECT_THAT(error_of(ErrorCode::kNoPlan, [] { engine_from_file(file_with({{"sm_80", ""}, {"sm_120", ""}}), 0); }),
              HasSubstr("plan 1: it is for sm_80 and this GPU is sm_90; plan 2: it is for sm_120"));
}

using ScriptTest = StandInTest;

TEST_F(ScriptTest, EachSegmentKeepsOneGraphThroughAllSizesAndIterations) {
  Context context(engine_from_plan(loop_plan(), 0));
  const Tensor x = whole_numbers(9, 1);
  for (const int64_t count : {5, 20, 1}) context.run(loop_inputs(x, count));
  std::map<std::string, int>& calls = stand_in::control().calls;
  EXPECT_EQ(calls["cuGraphInstantiateWithFlags"], 3);
  EXPECT_EQ(calls["cuGraphLaunch"], 3 * 2 + 5 + 20 + 1);
  EXPECT_EQ(calls["cuMemcpyAsync"], 3);
}

TEST_F(LaunchTest, ATimedGroupIsAGraphWithARunsEdges) {
  Context context(engine_from_plan(diamond_plan(), 0));
  const PortBuffers buffers = upload_ports(context, {{"x", whole_numbers(2, 1)}});
  control().record_launches = true;
  const auto samples =
      sample_groups(context, buffers, std::array<size_t, 4>{0, 1, 1, 1}, 2, {.iterations = 1, .warm_up = 0});
  std::vector<int> edges(control().launches.size());
  std::ranges::transform(control().launches, edges.begin(), &LaunchRecord::dependent_edges);
  EXPECT_THAT(edges, ElementsAre(0, 0, 0, 2));
  EXPECT_EQ(control().calls["cuGraphLaunch"], 2);
  EXPECT_THAT(samples[1], ElementsAre(DoubleNear(3 * samples[0][0], 1e-6)));
}

}  // namespace
}  // namespace tenon::testing
