#include <gtest/gtest.h>

#include <algorithm>

#include "compiler/memory.h"
#include "ir/builder.h"
#include "kernels/task/families.h"
#include "passes/passes.h"

namespace tenon {
namespace {

class Subtasks : public ::testing::Test {
 protected:
  /// Expects each task to wait for the one before it.
  Schedule chain_for(ValueId y) {
    b.output("y", y);
    optimize(graph);
    Schedule schedule = make_schedule(graph, target);
    const MemoryPlan plan = plan_memory(schedule);
    for (int i = 1; i < std::ssize(schedule.groups); ++i) EXPECT_EQ(plan.dependencies[i], std::vector{i - 1});
    return schedule;
  }
  std::string best_for(const Task& task) const { return candidates_for({{task}}, target).front().variant; }

  const Target target = target_for("sm_90a", KernelSet::kBest);
  Graph graph;
  Builder b{graph};
};

TEST_F(Subtasks, ALongScanLooksBackThroughClearedScratch) {
  const Schedule schedule = chain_for(b.scan(b.input("x", DType::kF32, {1 << 26}), {0}));
  ASSERT_EQ(schedule.groups.size(), 2);
  const Task& scan = schedule.groups[1].tasks[0];
  EXPECT_EQ(scan.inputs.at(scan.scratch.value()).buffer, schedule.groups[0].tasks[0].output.buffer);
  EXPECT_TRUE(best_for(scan).starts_with("look-back"));
}

TEST_F(Subtasks, AHistogramReadsOnlyItsNarrowIndices) {
  const Shape shape = {1 << 20};
  const ValueId indices = b.cast(b.input("pixels", DType::kU8, shape), DType::kI64);
  const ValueId ones = b.add(Map{Expr::constant(DType::kF32, 1)}, {}, DType::kF32, shape);
  const Schedule schedule =
      chain_for(b.scatter(b.input("bins", DType::kF32, {256}), indices, ones, {0, Reduction::kSum}));
  ASSERT_EQ(schedule.groups.size(), 2);
  const Task& scatter = schedule.groups[1].tasks[0];
  EXPECT_EQ(scatter.inputs[1].dtype, DType::kU8);
  EXPECT_EQ(to_doubles(scatter.inputs[2].constant.value()), std::vector{1.0});
  EXPECT_TRUE(best_for(scatter).starts_with("histogram"));
}

TEST_F(Subtasks, AReplacingScatterFindsTheLastUpdatesFirst) {
  const ValueId data = b.input("data", DType::kF16, {9, 64}), indices = b.input("indices", DType::kI64, {5, 1});
  const Schedule schedule = chain_for(b.scatter(data, indices, b.input("updates", DType::kF16, {5, 64}), {0}));
  ASSERT_EQ(schedule.groups.size(), 3);
  EXPECT_EQ(schedule.groups[1].tasks[0].output.shape, (Shape{9, 1}));
}

TEST_F(Subtasks, TheLargestOfEachRowTakesOneKernel) {
  const Schedule schedule = chain_for(b.cast(b.sort(b.input("x", DType::kF16, {64, 1000}), {1, true}, 1), DType::kI32));
  ASSERT_EQ(schedule.groups.size(), 1);
  EXPECT_TRUE(best_for(schedule.groups[0].tasks[0]).starts_with("select"));
}

TEST_F(Subtasks, AFewHundredOfVeryManyTakeTwoSteps) {
  EXPECT_EQ(chain_for(b.sort(b.input("x", DType::kF16, {1, 324000}), {1, true}, 200)).groups.size(), 2);
}

TEST_F(Subtasks, ALongSortMergesFourRunsAtATime) {
  EXPECT_EQ(chain_for(b.sort(b.input("x", DType::kF32, {2048 * 64}), {0}, 2048 * 64)).groups.size(), 4);
}

}  // namespace
}  // namespace tenon
