#include "compiler/grouping.h"

#include <gtest/gtest.h>

#include "compiler/memory.h"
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

TEST(Grouping, APoolMovesOnlyPastAnEpilogueThatNeverFallsAndThatNothingElseReads) {
  const Target target = target_for("sm_90a", KernelSet::kBest);
  const auto joins = [&](const Activation& activate) {
    return possible_chains(stem_and_pool(target, activate), target).size();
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

TEST(Grouping, ASqueezeEndsAtTheFirstResultThatSomethingElseNeeds) {
  const Target target = target_for("sm_86", KernelSet::kBest);
  const auto longest_chain = [&](int output) {
    Cases cases;
    cases.add("", DType::kF16, [&](Sketch& s) {
      const ValueId x = s.image({2, 32, 5, 5});
      std::vector<ValueId> results = {s.reduce(x, Reduction::kMean, {2, 3})};
      for (const int64_t filters : {8, 32}) results.push_back(s.relu(s.convolve(results.back(), filters, square(1))));
      results.push_back(s.elementwise({x, results.back()}, [](auto v) { return v[0] * v[1]; }));
      s.image_out(results.back());
      if (output < 3) s.image_out(results[output]);
    });
    size_t longest = 0;
    for (const Chain& chain : possible_chains(make_schedule(cases.take()[0].graph, target), target))
      if (std::holds_alternative<Reduce>(chain.group.tasks[0].op)) longest = std::max(longest, chain.places.size());
    return longest;
  };
  EXPECT_EQ(longest_chain(0), 0);
  for (const int output : {1, 2, 3}) EXPECT_EQ(longest_chain(output), output + 1);
}

TEST(Grouping, ACascadeWaitsForThePartOfItsConcatenationThatItReads) {
  const Target target = target_for("sm_86", KernelSet::kBest);
  Cases cases;
  cases.add("", DType::kF16, [](Sketch& s) {
    std::vector<ValueId> parts = {s.convolve(s.image({1, 16, 9, 9}), 16, square(3))};
    for (int i = 0; i < 3; ++i) parts.push_back(s.pool(parts.back(), {Reduction::kMax, square(5)}));
    s.image_out(s.convolve(s.concat(parts, 1), 16, square(1)));
  });
  Schedule schedule = make_schedule(cases.take()[0].graph, target);
  choose_groups(std::array{&schedule}, target,
                [](std::span<const Group> groups) { return std::vector<Launch>(groups.size(), {.expected_us = 1}); });
  ASSERT_EQ(schedule.groups.size(), 3);
  EXPECT_EQ(schedule.groups[1].outputs().size(), 3);
  EXPECT_EQ(plan_memory(schedule).dependencies, (std::vector<std::vector<int>>{{}, {0}, {1}}));
}

TEST(Grouping, AProductThatEndsAConcatenationWaitsForItsOtherPartsAndStoresItsOwnOnlyForOthers) {
  const Target target = target_for("sm_86", KernelSet::kBest);
  for (const bool is_read_again : {false, true}) {
    Cases cases;
    cases.add("", DType::kF16, [&](Sketch& s) {
      const ValueId first = s.convolve(s.image({1, 16, 9, 9}), 32, square(3));
      const ValueId all = s.concat({first, s.convolve(s.image({1, 16, 9, 9}), 16, square(3))}, 1);
      s.image_out(s.convolve(all, 32, square(1)));
      if (is_read_again) s.image_out(s.pool(all, {Reduction::kMax, square(3)}));
    });
    Schedule schedule = make_schedule(cases.take()[0].graph, target);
    choose_groups(std::array{&schedule}, target,
                  [](std::span<const Group> groups) { return std::vector<Launch>(groups.size(), {.expected_us = 1}); });
    ASSERT_EQ(schedule.groups.size(), is_read_again ? 3 : 2);
    EXPECT_TRUE(schedule.groups[1].joins);
    EXPECT_EQ(schedule.groups[1].stores(0), is_read_again);
    EXPECT_EQ(plan_memory(schedule).dependencies[1], std::vector{0});
  }
}

TEST(Grouping, AttentionTakesItsProjectionOnlyIfThatMakesAllThreeOperandsOfAShortSequence) {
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
    return possible_chains(make_schedule(cases.take()[0].graph, target), target).size();
  };
  EXPECT_EQ(joins(Twist::kNone), 1);
  for (const Twist twist :
       {Twist::kLong, Twist::kActivated, Twist::kOtherValues, Twist::kOtherSequence, Twist::kReadElsewhere})
    EXPECT_EQ(joins(twist), 0) << static_cast<int>(twist);
}

TEST(Grouping, AChainStoresOnlyThePixelsOfItsInnerResultThatAStridedShortcutReads) {
  const Target target = target_for("sm_90a", KernelSet::kBest);
  const auto longest_chain = [&](int64_t first_row, bool is_output) {
    Cases cases;
    cases.add("", DType::kF16, [&](Sketch& s) {
      const ValueId y = s.relu(s.convolve(s.relu(s.convolve(s.image({2, 64, 12, 12}), 64, square(3))), 256, square(1)));
      const ValueId narrow = s.convolve(s.relu(s.convolve(y, 128, square(1))), 128, square(3, 2));
      const ValueId some = s.slice(s.slice(y, 2, first_row, 6, 2), 3, 0, 6, 2);
      s.image_out(s.convolve(s.concat({narrow, some}, 1), 16, square(3)));
      if (is_output) s.image_out(y);
    });
    Chain longest;
    for (const Chain& chain : possible_chains(make_schedule(cases.take()[0].graph, target), target))
      if (chain.places.size() > longest.places.size()) longest = chain;
    return std::pair(longest.places.size(), longest.group.also_stored);
  };
  using Stored = std::vector<size_t>;
  EXPECT_EQ(longest_chain(0, false), std::pair(size_t{4}, Stored{2}));
  EXPECT_EQ(longest_chain(0, true), std::pair(size_t{4}, Stored{1, 2}));
  EXPECT_EQ(longest_chain(1, false), std::pair(size_t{3}, Stored{1}));
}

TEST(Grouping, IsMadeOnlyWhereItSavesTime) {
  const Target target = target_for("sm_90a", KernelSet::kBest);
  for (const double joined_us : {1.9, 2.1}) {
    Schedule schedule = stem_and_pool(target, &Sketch::relu);
    const std::vector<Launch> kept = choose_groups(std::array{&schedule}, target, [&](std::span<const Group> groups) {
      std::vector<Launch> launches;
      for (const Group& group : groups) launches.push_back({.expected_us = group.is_lone() ? 1 : joined_us});
      return launches;
    });
    ASSERT_EQ(kept.size(), joined_us < 2 ? 1 : 2);
    ASSERT_EQ(schedule.groups.size(), kept.size());
    EXPECT_EQ(kept[0].expected_us, schedule.groups[0].is_lone() ? 1 : joined_us);
  }
}

template <class Primitive>
bool holds(const Op& op) {
  return std::holds_alternative<Primitive>(op);
}

/// The chains that a family would be offered, had it these members.
std::vector<Chain> chains_in(const std::function<void(Sketch&)>& draw, std::vector<bool (*)(const Op&)> members) {
  Cases cases;
  cases.add("", DType::kF16, draw);
  return chains_matching(make_schedule(cases.take()[0].graph, target_for("sm_86", KernelSet::kBest)),
                         {"", std::move(members)});
}

size_t loaded_tensors(const Group& group) {
  return std::ranges::count_if(group.inputs(), [](const View* view) { return !view->constant; });
}

TEST(Grouping, AnInvertedResidualIsOneGroupWhoseHiddenTensorsAreNoTraffic) {
  const std::vector<Chain> chains = chains_in(
      [](Sketch& s) {
        const ValueId x = s.image({1, 16, 8, 8}), wide = s.relu(s.convolve(x, 96, square(1)));
        s.image_out(s.plus(x, s.convolve(s.relu(s.convolve(wide, 96, square(3), 96)), 16, square(1))));
      },
      {holds<Conv>, holds<Conv>, holds<Conv>});
  ASSERT_EQ(chains.size(), 1);
  const Group& group = chains[0].group;
  EXPECT_EQ(loaded_tensors(group), 2);
  EXPECT_EQ(group.outputs().size(), 1);
  const int weights = 2 * 16 * 96 + 9 * 96, biases = 2 * 96 + 16;
  EXPECT_EQ(describe(group).bytes, 2 * (3 * 16 * 8 * 8 + weights + biases));
  EXPECT_EQ(describe(group).flops, 2 * 8 * 8 * weights);
  EXPECT_EQ(reference_launches(group, target_for("sm_86", KernelSet::kBest)).size(), 3);
}

TEST(Grouping, AnInnerResultIsStoredOnlyIfSomethingElseNeedsIt) {
  for (const bool is_output : {false, true}) {
    const std::vector<Chain> chains = chains_in(
        [&](Sketch& s) {
          const ValueId hidden = s.relu(s.matmul(s.in({8, 64}), s.weights({64, 64})));
          s.out(s.plus(hidden, s.matmul(hidden, s.weights({64, 64}))));
          if (is_output) s.out(hidden);
        },
        {holds<MatMul>, holds<MatMul>});
    ASSERT_EQ(chains.size(), 1);
    EXPECT_EQ(loaded_tensors(chains[0].group), 1);
    EXPECT_EQ(chains[0].group.stores(0), is_output);
  }
}

TEST(Grouping, NoChainSpansATaskThatNeedsItsInnerResult) {
  const auto draw = [](Sketch& s) {
    const ValueId hidden = s.matmul(s.in({8, 64}), s.weights({64, 64})), shares = s.softmax(hidden, 1);
    s.out(s.plus(shares, s.matmul(hidden, s.weights({64, 64}))));
    s.out(shares);
  };
  EXPECT_EQ(chains_in(draw, {holds<MatMul>, holds<Softmax>}).size(), 1);
  EXPECT_EQ(chains_in(draw, {holds<MatMul>, holds<MatMul>}).size(), 0);
}

}  // namespace
}  // namespace tenon::testing
