#include "compiler/compiler.h"

#include <gmock/gmock.h>

#include <cmath>
#include <cstring>

#include "cpu/cpu.h"
#include "ir/builder.h"
#include "runtime/engine.h"
#include "support/gpu.h"
#include "support/random_graph.h"
#include "support/temporary_folder.h"

namespace tenon::testing {
namespace {

/// Residual blocks with a branch, so that steps overlap and the arena is reused.
Graph small_network() {
  Graph graph;
  Builder b(graph);
  const auto convolve = [&](ValueId x, int64_t filters, int64_t size, int64_t stride) {
    const int64_t channels = graph[x].shape[1].constant();
    const double bound = std::sqrt(3.0 / static_cast<double>(channels * size * size));
    const ValueId w =
        b.constant(random_tensor(DType::kF32, {filters, channels, size, size}, graph.values.size(), -bound, bound));
    return b.conv(x, w, std::nullopt, {Window(2, {size, stride, 1, size / 2, size / 2})});
  };
  ValueId x = convolve(b.input("x", DType::kF32, {b.symbol("batch", 1, 4, 33), 3, 40, 40}), 32, 3, 2);
  for (int block = 0; block < 4; ++block) {
    const ValueId y = convolve(convolve(x, 128, 1, 1), 32, 3, 1);
    x = b.elementwise({y, convolve(x, 32, 1, 1)}, [](auto v) { return max(v[0] + v[1], v[0].like(0)); });
  }
  b.output("y", b.reduce(x, Reduction::kMean, {2, 3}));
  return graph;
}

std::vector<Plan> build(const Graph& graph, Precision precision, const BuildEnvironment& environment) {
  return compile({{std::string(kNetworkProgram), graph}}, {.precision = precision}, environment);
}

TEST(Compile, BuildsForNamedArchitecturesWithoutAGpuAndRepeatsItself) {
  const TemporaryFolder cache;
  int compiled = 0;
  const BuildEnvironment environment = {.architectures = {"sm_80", "sm_90", "sm_90a"},
                                        .cache_folder = cache.path(),
                                        .progress = [&](std::string_view, int, int) { ++compiled; }};
  const std::vector<Plan> plans = build(small_network(), Precision::kFp16, environment);
  ASSERT_EQ(plans.size(), 2);
  EXPECT_EQ(plans[1].arch, "sm_90a");
  EXPECT_FALSE(plans[0].dependent_launch);
  EXPECT_TRUE(plans[1].dependent_launch);
  EXPECT_LE(plans[0].shared_bytes, 99 * 1024);
  EXPECT_EQ(plans[0].programs[0].steps.size(), 14);
  EXPECT_LT(plans[0].kernels.size(), 11);
  EXPECT_EQ(compiled, plans[0].kernels.size() + plans[1].kernels.size());
  EXPECT_EQ(serialize_engine({.plans = plans}).text(),
            serialize_engine({.plans = build(small_network(), Precision::kFp16, environment)}).text());
}

TEST(Compile, StepsTakeTurnsInDirectionAndFetchTheNextWeights) {
  Graph graph;
  Builder b(graph);
  // Too many rows for thin_mma, which fetches only its own, and too many columns for a chain.
  ValueId x = b.input("x", DType::kF16, {256, 320});
  for (int layer = 0; layer < 3; ++layer) x = b.matmul(x, b.constant(random_tensor(DType::kF16, {320, 320}, layer)));
  b.output("y", x);
  const Plan plan = build(graph, Precision::kFp16, {.architectures = {"sm_90"}, .cache_folder = ""}).front();
  std::vector<std::vector<int64_t>> scalars;
  for (const Step& step : plan.programs[0].steps) {
    scalars.emplace_back();
    for (const Argument& argument : step.arguments)
      if (const auto* scalar = std::get_if<Scalar>(&argument)) scalars.back().push_back(scalar->value.constant());
  }
  // Whether it goes backwards, and the bytes that it fetches.
  EXPECT_EQ(scalars, (std::vector<std::vector<int64_t>>{{0, 204800}, {1, 204800}, {0, 0}}));
}

TEST(Compile, RefusesWhatAnArchitectureCannotDo) {
  const auto message_for = [](const std::string& arch, Precision precision) -> std::string {
    try {
      build(small_network(), precision, {.architectures = {arch}, .cache_folder = ""});
    } catch (const Error& error) {
      return error.what();
    }
    return "";
  };
  EXPECT_THAT(message_for("sm_75", Precision::kBf16), ::testing::HasSubstr("--precision fp16"));
  EXPECT_THAT(message_for("sm_61", Precision::kFp16), ::testing::HasSubstr("too old"));
  for (const char* name : {"", "80", "sm_", "sm_8x", "sm_80 -G", "ampere"})
    EXPECT_THAT(message_for(name, Precision::kFp16), ::testing::HasSubstr("not an architecture")) << name;
}

TEST(CompileOnGpu, EveryWayToLaunchGivesTheSameBitsAtEveryBatch) {
  TENON_SKIP_WITHOUT_GPU();
  const Graph graph = small_network();
  const auto notice = [](std::string_view message) { ADD_FAILURE() << message; };
  const Plan plan = build(graph, Precision::kFp16, {.device = 0, .notice = notice})[0];
  EXPECT_EQ(plan.tuned_on, device_info(0).name);
  Context overlapped(engine_from_plan(plan, 0));
  Context serial(engine_from_plan(plan, 0, {.graphs = false, .dependent_launch = false, .branches = false}));
  for (const int64_t batch : {4, 1, 33, 7, 4}) {
    const TensorMap inputs = {{"x", random_tensor(DType::kF32, {batch, 3, 40, 40}, batch)}};
    const Tensor expected = serial.run(inputs).at("y");
    // Nine layers deep, each rounding its weights and its output to 11 bits.
    EXPECT_LT(relative_error(expected, cpu::run(graph, inputs).at("y")), 3 * 2 * 0x1p-11);
    for (int run = 0; run < 20; ++run)
      ASSERT_EQ(std::memcmp(overlapped.run(inputs).at("y").data(), expected.data(), expected.size_bytes()), 0);
  }
}

TEST(CompileOnGpu, RandomGraphsMatchTheCpu) {
  TENON_SKIP_WITHOUT_GPU();
  const auto notice = [](std::string_view message) { ADD_FAILURE() << message; };
  // As programs of one plan they compile on all cores. Precision applies to the first only, so the rest stay exact.
  std::vector<NamedGraph> graphs;
  graphs.reserve(40);
  for (int seed = 0; seed < 40; ++seed)
    graphs.push_back({seed == 0 ? std::string(kNetworkProgram) : std::to_string(seed), random_graph(seed)});
  const Engine engine =
      engine_from_plan(compile(graphs, {.precision = Precision::kFp32}, {.device = 0, .notice = notice})[0], 0);
  for (const auto& [name, graph, remarks, one_token] : graphs) {
    Context context(engine, name);
    for (int draw = 0; draw < 3; ++draw) {
      const TensorMap inputs = random_inputs(graph, draw), actual = context.run(inputs);
      for (const auto& [output, expected] : cpu::run(graph, inputs))
        EXPECT_LT(scaled_error(actual.at(output), expected), expected.dtype() == DType::kF16 ? 4e-3 : 2e-6)
            << "graph " << name << ", " << output;
    }
  }
}

}  // namespace
}  // namespace tenon::testing
