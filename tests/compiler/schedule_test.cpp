#include "compiler/schedule.h"

#include <gmock/gmock.h>

#include "compiler/grouping.h"
#include "compiler/memory.h"
#include "ir/builder.h"
#include "passes/passes.h"
#include "support/races.h"
#include "support/random_graph.h"

namespace tenon::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::StartsWith;

ValueId convolve(Builder& b, ValueId x, int64_t filters, int64_t size, int64_t stride = 1) {
  const ValueId weights = b.constant(Tensor(DType::kF32, {filters, b.graph()[x].shape[1].constant(), size, size}));
  return b.conv(x, weights, std::nullopt, {Window(2, {size, stride, 1, size / 2, size / 2})});
}

ValueId relu(Builder& b, ValueId x) {
  return b.elementwise({x}, [](auto v) { return max(v[0], v[0].like(0)); });
}

Schedule schedule_in_fp16(Graph graph, const std::string& arch = "sm_90a") {
  optimize(graph);
  apply_precision(graph, Precision::kFp16);
  return make_schedule(graph, target_for(arch, KernelSet::kBest));
}

std::vector<std::string> names_of(const Schedule& schedule) {
  std::vector<std::string> names;
  names.reserve(schedule.groups.size());
  for (const Group& group : schedule.groups) names.push_back(describe(group).name);
  return names;
}

/// ResNet-50's architecture, with zero weights.
Graph bottleneck_network(bool dynamic) {
  Graph graph;
  Builder b(graph);
  const Dim batch = dynamic ? b.symbol("batch", 1, 8, 64) : Dim(1);
  ValueId x = relu(b, convolve(b, b.input("x", DType::kF32, {batch, 3, 224, 224}), 64, 7, 2));
  x = b.pool(x, {Reduction::kMax, Window(2, {3, 2, 1, 1, 1})});
  int64_t width = 64;
  for (const int blocks : {3, 4, 6, 3}) {
    for (int block = 0; block < blocks; ++block) {
      const int64_t stride = block == 0 && width > 64 ? 2 : 1;
      const ValueId y =
          convolve(b, relu(b, convolve(b, relu(b, convolve(b, x, width, 1)), width, 3, stride)), 4 * width, 1);
      const ValueId shortcut = block == 0 ? convolve(b, x, 4 * width, 1, stride) : x;
      x = relu(b, b.elementwise({y, shortcut}, [](auto v) { return v[0] + v[1]; }));
    }
    width *= 2;
  }
  x = b.reshape(b.reduce(x, Reduction::kMean, {2, 3}), {batch, 2048});
  b.output("y", b.matmul(x, b.constant(Tensor(DType::kF32, {2048, 1000}))));
  return graph;
}

TEST(Schedule, ResNet50IsOneKernelPerLayerWithNoCopies) {
  for (const bool dynamic : {false, true})
    for (const char* arch : {"sm_75", "sm_90a"})
      EXPECT_EQ(schedule_in_fp16(bottleneck_network(dynamic), arch).groups.size(), 56);
}

TEST(Schedule, ConcatenationsAndSlicesAlongChannelsCostNothing) {
  Graph graph;
  Builder b(graph);
  const ValueId x = convolve(b, b.input("x", DType::kF32, {1, 3, 8, 8}), 32, 3);
  const ValueId joined = b.concat({relu(b, convolve(b, b.slice(x, 1, 16, 16), 24, 3)), x}, 1);
  b.output("y", b.reshape(convolve(b, joined, 5, 1), {1, 5, 64}));
  EXPECT_THAT(names_of(schedule_in_fp16(graph)),
              ElementsAre(StartsWith("conv"), StartsWith("conv"), StartsWith("conv")));
}

TEST(Schedule, APoolWritesTheOrderThatAFlatteningNeeds) {
  Graph graph;
  Builder b(graph);
  ValueId x = convolve(b, b.input("x", DType::kF32, {2, 3, 8, 8}), 16, 3);
  x = b.reshape(b.pool(x, {Reduction::kMax, Window(2, {2, 2})}), {2, 256});
  b.output("y", b.matmul(x, b.constant(Tensor(DType::kF32, {256, 10}))));
  EXPECT_THAT(names_of(schedule_in_fp16(graph)),
              ElementsAre(StartsWith("conv"), StartsWith("pool"), StartsWith("matmul")));
}

TEST(Schedule, ReadersOfAnInputShareOneConvertedCopy) {
  Graph graph;
  Builder b(graph);
  const ValueId x = b.input("x", DType::kF32, {1, 13, 8, 8});
  b.output("a", convolve(b, x, 8, 1));
  b.output("b", convolve(b, x, 8, 3));
  const Schedule schedule = schedule_in_fp16(graph);
  EXPECT_THAT(names_of(schedule), ElementsAre(StartsWith("copy"), StartsWith("conv"), StartsWith("conv")));
  EXPECT_EQ(typical(schedule.groups[0].tasks[0].output.strides), (std::vector<int64_t>{1024, 1, 128, 16}));
}

TEST(Schedule, OnlyHopperReadsARowMajorRightOperandInPlace) {
  Graph graph;
  Builder b(graph);
  const ValueId a = b.input("a", DType::kF16, {64, 32});
  b.output("y", b.matmul(a, b.input("b", DType::kF16, {32, 128})));
  EXPECT_THAT(names_of(schedule_in_fp16(graph)), ElementsAre(StartsWith("matmul")));
  EXPECT_THAT(names_of(schedule_in_fp16(graph, "sm_80")), ElementsAre(StartsWith("copy"), StartsWith("matmul")));
}

TEST(Schedule, NoChunkReachesPastTheCallersBuffer) {
  Graph graph;
  Builder b(graph);
  b.output("y", b.matmul(b.input("x", DType::kF16, {1, 13}), b.constant(Tensor(DType::kF16, {13, 8}))));
  const Schedule schedule = schedule_in_fp16(graph, "sm_80");
  ASSERT_THAT(names_of(schedule), ElementsAre(StartsWith("copy"), StartsWith("matmul")));
  EXPECT_EQ(schedule.buffers[schedule.groups[0].tasks[0].output.buffer].bytes, 32);
}

TEST(Schedule, OnlyANormOfFewLongRowsIsCutIntoSubtasks) {
  const auto tasks_for = [](const Shape& shape) {
    Graph graph;
    Builder b(graph);
    b.output("y", b.norm(b.input("x", DType::kF16, shape), {{2, 3}, 1e-5}));
    return schedule_in_fp16(graph).groups.size();
  };
  EXPECT_EQ(tasks_for({1, 32, 256, 256}), 3);
  EXPECT_EQ(tasks_for({1, 32, 32, 32}), 1);
  EXPECT_EQ(tasks_for({16, 32, 256, 256}), 1);
}

TEST(Memory, BuffersThatShareBytesAreNeverLiveTogether) {
  expect_no_races(schedule_in_fp16(bottleneck_network(true)));
  for (int seed = 0; seed < 200; ++seed) {
    SCOPED_TRACE(seed);
    expect_no_races(schedule_in_fp16(random_graph(seed)));
  }
}

TEST(Memory, GroupsThatStoreTwoResultsAreOrderedAndPlacedByBoth) {
  Schedule schedule = schedule_in_fp16(bottleneck_network(false));
  const auto is_conv = [](const Op& op) { return std::holds_alternative<Conv>(op); };
  std::vector<Chain> chains = chains_matching(schedule, {"", {is_conv, is_conv, is_conv}});
  std::erase_if(chains, [](const Chain& chain) { return chain.group.also_stored != std::vector<size_t>{1}; });
  std::vector<Launch> launches(schedule.groups.size() + chains.size(), {.expected_us = 1});
  // Each block's last two layers, and the first of the next. Where that block has a projection, it comes later.
  EXPECT_EQ(take_quicker_chains(schedule, chains, launches).size(), 56 - 2 * 15);
  expect_no_races(schedule);
}

/// Two chains of convolutions, which end in the parts of a concatenation, and more after that.
Schedule two_towers(int first_length, int second_length) {
  Graph graph;
  Builder b(graph);
  const auto chain = [&](ValueId x, int length) {
    const ValueId start = x;
    for (int i = 0; i < length; ++i) {
      x = convolve(b, x, 8, 3);
      if (i == length - 2) b.output(std::to_string(x), convolve(b, start, 8, 1));
    }
    return x;
  };
  const ValueId first = chain(b.input("a", DType::kF32, {1, 8, 4, 4}), first_length);
  const ValueId second = chain(b.input("b", DType::kF32, {1, 8, 4, 4}), second_length);
  b.output("y", chain(b.concat({first, second}, 1), 20));
  // These need no copies, which would add to the lengths.
  return make_schedule(graph, target_for("sm_80", KernelSet::kGeneric));
}

TEST(Memory, TwoLongBranchesNeverWaitForEachOther) {
  for (const int first : {3, 14, 15, 16, 17, 40})
    for (const int second : {3, 14, 15, 16, 17, 31, 32, 70}) expect_no_races(two_towers(first, second));
  const MemoryPlan plan = plan_memory(two_towers(40, 70));
  for (int task = 41; task < 41 + 71; ++task)
    for (const int earlier : plan.dependencies[task]) EXPECT_GE(earlier, 41) << task;
  EXPECT_LT(plan.arena_bytes, 12 * 1024);
}

TEST(Schedule, OnlyAnAttentionOfFewQueriesAndManyKeysIsCutIntoSubtasks) {
  const auto names_for = [](int64_t queries, int64_t keys) {
    Graph graph;
    Builder b(graph);
    const ValueId q = b.input("q", DType::kF16, {1, 8, queries, 16}), k = b.input("k", DType::kF16, {1, 8, keys, 16});
    b.output("y", b.attention(q, k, k, std::nullopt, {0.25}));
    return names_of(schedule_in_fp16(graph));
  };
  EXPECT_THAT(names_for(200, 32400), ElementsAre(StartsWith("attention"), StartsWith("map")));
  EXPECT_THAT(names_for(200, 32401), ElementsAre(StartsWith("attention"), StartsWith("attention"), StartsWith("map")));
  EXPECT_THAT(names_for(200, 1000), ElementsAre(StartsWith("attention")));
  EXPECT_THAT(names_for(32400, 32400), ElementsAre(StartsWith("attention")));
}

TEST(Memory, ResNet50ReusesItsArena) {
  // Its largest tensors are 1.6 MB, and all of them together 22 MB.
  EXPECT_LT(plan_memory(schedule_in_fp16(bottleneck_network(false))).arena_bytes, 6'000'000);
}

TEST(Memory, ManyIndependentBranchesTakeBoundedMemory) {
  Graph graph;
  Builder b(graph);
  const ValueId x = b.input("x", DType::kF32, {1, 1024});
  for (int i = 0; i < 300; ++i) b.output(std::to_string(i), b.reduce(b.softmax(x, 1), Reduction::kMax, {1}));
  const Schedule schedule = make_schedule(graph, target_for("sm_80", KernelSet::kBest));
  expect_no_races(schedule);
  EXPECT_LE(plan_memory(schedule).arena_bytes, 16 * 4096);
  EXPECT_TRUE(plan_memory(schedule).dependencies[2].empty());
}

}  // namespace
}  // namespace tenon::testing
