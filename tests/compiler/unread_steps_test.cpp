#include "compiler/unread_steps.h"

#include <gtest/gtest.h>

#include "compiler/memory.h"
#include "ir/sparse_builder.h"
#include "kernels/sketch.h"
#include "kernels/task/families.h"

namespace tenon::testing {
namespace {

/// The primitives of the steps that stay, when the one sparse convolution takes that method.
std::string steps_with(std::string_view method) {
  Graph graph;
  SparseBuilder b(graph);
  const ValueId features = b.input("x", DType::kF16, {100, 16}), coordinates = b.input("at", DType::kI32, {100, 4});
  const SparseTensor x = b.from_coordinates(features, coordinates, {{8, 8, 8}});
  const SparseLayer layer = {SparseLayer::Kind::kSubmanifold, square(3, 1, 1, 3)};
  b.output("y", b.to_dense(b.convolve(x, b.constant(Tensor(DType::kF16, {16, 3, 3, 3, 16})), {}, layer)));
  optimize(graph);
  apply_precision(graph, Precision::kFp16);

  const Target target = target_for("sm_86", KernelSet::kBest);
  Schedule schedule = make_schedule(graph, target);
  std::vector<Launch> launches;
  for (const Group& group : schedule.groups) {
    const Candidates candidates = candidates_for(group, target);
    const auto asked = std::ranges::find(candidates, method, &Candidate::method);
    launches.push_back((asked == candidates.end() ? candidates.front() : *asked).generate());
  }
  launches = drop_unread_steps(std::array{&schedule}, std::move(launches));
  EXPECT_EQ(launches.size(), schedule.groups.size());
  EXPECT_EQ(plan_memory(schedule).dependencies.size(), launches.size());
  return join(schedule.groups, " ", [](const Group& group) { return name_of(group.tasks.front().op); });
}

TEST(UnreadSteps, RowsAreSortedOnlyForAKernelThatTakesThemInOrder) {
  std::string steps = steps_with("implicit");
  const std::string_view sorting = "find_neighbours sort ";
  const size_t place = steps.find(sorting);
  ASSERT_NE(place, std::string::npos) << steps;
  steps.erase(place, sorting.size());
  EXPECT_EQ(steps_with("held"), steps);
  EXPECT_EQ(steps_with("explicit"), steps);
}

}  // namespace
}  // namespace tenon::testing
