#include "compiler/joining.h"

#include <gtest/gtest.h>

#include "kernels/sketch.h"

namespace tenon::testing {
namespace {

using Activation = std::function<ValueId(Sketch&, ValueId)>;

Schedule stem_and_pool(const Target& target, const Activation& activate) {
  Cases cases;
  cases.add("", DType::kF16, [&](Sketch& s) {
    const ValueId y = activate(s, s.convolve(s.in({1, 3, 32, 32}), 64, square(7, 2)));
    s.image_out(s.pool(y, {Reduction::kMax, square(3, 2)}));
  });
  return make_schedule(cases.take()[0].graph, target);
}

TEST(Joining, APoolMovesOnlyPastAnEpilogueThatNeverFallsAndThatNothingElseReads) {
  const Target target = target_for("sm_90a", KernelSet::kBest);
  const auto joins = [&](const Activation& activate) {
    return possible_joins(stem_and_pool(target, activate), target).size();
  };
  EXPECT_EQ(joins(&Sketch::relu), 1);
  EXPECT_EQ(joins([](Sketch& s, ValueId y) {
              return s.elementwise({y}, [](auto v) { return v[0] * apply(ScalarOp::kSigmoid, v[0]); });
            }),
            0);
  EXPECT_EQ(joins([](Sketch& s, ValueId y) {
              return s.elementwise({y}, [](auto v) { return max(v[0], v[0].like(0)) * v[0].like(-2); });
            }),
            0);
  EXPECT_EQ(joins([](Sketch& s, ValueId y) { return s.out(s.reduce(y, Reduction::kSum, {1})), y; }), 0);
}

TEST(Joining, AttentionTakesItsProjectionOnlyIfThatMakesAllThreeOperandsOfAShortSequence) {
  enum class Twist : uint8_t { kNone, kLong, kActivated, kOtherValues, kOtherSequence, kReadElsewhere };
  const Target target = target_for("sm_90a", KernelSet::kBest);
  const auto joins = [&](Twist twist) {
    Cases cases;
    cases.add("", DType::kF16, [&](Sketch& s) {
      const int64_t tokens = twist == Twist::kLong ? 129 : 128;
      ValueId y = s.matmul(s.in({3, tokens, 64}), s.weights({64, 384}));
      if (twist == Twist::kActivated) y = s.relu(y);
      if (twist == Twist::kReadElsewhere) s.out(s.reduce(y, Reduction::kSum, {2}));
      const ValueId all = s.transpose(s.reshape(y, {3, tokens, 6, 64}), {0, 2, 1, 3});
      const auto part = [&](int i, int first) { return s.slice(s.slice(all, 1, 2 * i, 2), 0, first, 2); };
      const ValueId values =
          twist == Twist::kOtherValues ? s.in({2, 2, tokens, 64}) : part(2, twist == Twist::kOtherSequence ? 1 : 0);
      s.out(s.attention(part(0, 0), part(1, 0), values, std::nullopt, {0.125}));
    });
    return possible_joins(make_schedule(cases.take()[0].graph, target), target).size();
  };
  EXPECT_EQ(joins(Twist::kNone), 1);
  for (const Twist twist :
       {Twist::kLong, Twist::kActivated, Twist::kOtherValues, Twist::kOtherSequence, Twist::kReadElsewhere})
    EXPECT_EQ(joins(twist), 0) << static_cast<int>(twist);
}

TEST(Joining, IsMadeOnlyWhereItSavesTime) {
  const Target target = target_for("sm_90a", KernelSet::kBest);
  for (const double joined_us : {1.9, 2.1}) {
    Schedule schedule = stem_and_pool(target, &Sketch::relu);
    const std::vector<Launch> kept = choose_and_join(std::array{&schedule}, target, [&](std::span<const Task> tasks) {
      std::vector<Launch> launches;
      for (const Task& task : tasks) launches.push_back({.expected_us = task.producer ? joined_us : 1});
      return launches;
    });
    ASSERT_EQ(kept.size(), joined_us < 2 ? 1 : 2);
    ASSERT_EQ(schedule.tasks.size(), kept.size());
    EXPECT_EQ(kept[0].expected_us, schedule.tasks[0].producer ? joined_us : 1);
  }
}

}  // namespace
}  // namespace tenon::testing
