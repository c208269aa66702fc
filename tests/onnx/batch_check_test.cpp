#include "onnx/batch_check.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "cpu/cpu.h"
#include "ir/builder.h"
#include "support/dice.h"

namespace tenon::testing {
namespace {

constexpr int64_t kSamplesTogether = 3, kSampleRows = 2, kSampleColumns = 6;

/// A graph of x[n, 2, 6] that is being written.
struct BatchedSketch {
  Graph graph;
  Builder b = Builder(graph);
  Dim n = b.symbol("n", 1, 2, 4);
  ValueId x = b.input("x", DType::kF32, {n, kSampleRows, kSampleColumns});

  Shape shape(ValueId id) const { return graph[id].shape; }

  ValueId range(const Dim& count) { return b.add(Map{Expr::index(0)}, {}, DType::kI64, {count}); }

  /// As exporters write x[arange(n)[:, None], first + arange(count)], if `stride` is a sample's size.
  ValueId gathered(ValueId from, int64_t stride, int64_t first, int64_t count) {
    const ValueId starts = b.elementwise({b.reshape(range(n), {n, 1})},
                                         [&](auto i) { return i[0] * Expr::integer(stride) + Expr::integer(first); });
    const ValueId places = b.elementwise({starts, range(count)}, [](auto i) { return i[0] + i[1]; });
    const Dim size = product(shape(from));
    const Expr place = apply(ScalarOp::kValidIndex, Expr::input(1, DType::kI64), Expr::size(size));
    const Expr wrapped = select(place < Expr::integer(0), place + Expr::size(size), place);
    return b.add(Map{Expr::fetch(0, DType::kF32, {wrapped})}, {b.reshape(from, {size}), places}, DType::kF32,
                 {n, count});
  }

  /// Adds a table that repeats along the axis.
  ValueId plus_tiled(ValueId to, int axis, int64_t period) {
    const Expr place = apply(ScalarOp::kRemainder, Expr::index(axis), Expr::integer(period));
    const ValueId table = b.constant(random_tensor(DType::kF32, {period}, 1));
    return sum(to, b.add(Map{Expr::fetch(0, DType::kF32, {place})}, {table}, DType::kF32, shape(to)));
  }

  ValueId sum(ValueId first, ValueId second) {
    return b.elementwise({first, second}, [](auto v) { return v[0] + v[1]; });
  }

  bool is_proved(ValueId y) {
    b.output("y", y);
    try {
      onnx::check_samples_are_independent(graph, n);
    } catch (const Error& error) {
      EXPECT_EQ(error.code(), ErrorCode::kInvalidArgument);
      return false;
    }
    return true;
  }

  void expect_each_sample_as_alone() const {
    const Tensor all = random_tensor(DType::kF32, {kSamplesTogether, kSampleRows, kSampleColumns}, 7);
    const std::vector<double> given = to_doubles(all), together = to_doubles(cpu::run(graph, {{"x", all}}).at("y"));
    const Shape& output = graph[graph.outputs[0].value].shape;
    const auto axis = std::ranges::find(output, n);
    ASSERT_NE(axis, output.end());
    const int64_t after = product(std::span(axis + 1, output.end())).constant(), size = kSampleRows * kSampleColumns;
    for (int64_t sample = 0; sample < kSamplesTogether; ++sample) {
      const Tensor one = tensor_from_doubles(DType::kF32, {1, kSampleRows, kSampleColumns},
                                             std::span(given).subspan(sample * size, size));
      const std::vector<double> alone = to_doubles(cpu::run(graph, {{"x", one}}).at("y"));
      for (int64_t i = 0; i < std::ssize(alone); ++i)
        ASSERT_NEAR(together[(i / after * kSamplesTogether + sample) * after + i % after], alone[i],
                    1e-4 * (1 + std::abs(alone[i])));
    }
  }
};

void expect_verdict(bool is_independent, const std::function<ValueId(BatchedSketch&)>& draw) {
  BatchedSketch s;
  const bool is_proved = s.is_proved(draw(s));
  EXPECT_EQ(is_proved, is_independent) << to_string(s.graph);
  if (is_proved) s.expect_each_sample_as_alone();
}

TEST(IndependentSamples, MayShareAnAxisWithHeadsOrRows) {
  expect_verdict(true, [](BatchedSketch& s) {
    const ValueId heads = s.b.reshape(s.x, {2 * s.n, 2, 3});
    const ValueId scores = s.b.matmul(heads, s.b.transpose(heads, {0, 2, 1}));
    return s.b.reshape(s.b.softmax(s.plus_tiled(scores, 0, 2), 2), {s.n, 8});
  });
  const auto rows_first = [](BatchedSketch& s) {
    return s.b.softmax(s.b.reshape(s.b.transpose(s.x, {1, 0, 2}), {2 * s.n, 6}), 1);
  };
  expect_verdict(true, [&](BatchedSketch& s) { return s.b.reshape(rows_first(s), {2, s.n, 6}); });
  expect_verdict(false, [&](BatchedSketch& s) { return s.b.reshape(rows_first(s), {s.n, 2, 6}); });
  expect_verdict(false, [&](BatchedSketch& s) {
    return s.b.reshape(s.sum(rows_first(s), s.b.reshape(s.x, {2 * s.n, 6})), {2, s.n, 6});
  });
  expect_verdict(false, rows_first);
}

TEST(IndependentSamples, MayGatherFromTheirOwnPartOfAFlattenedTensor) {
  expect_verdict(true, [](BatchedSketch& s) { return s.gathered(s.x, 12, 0, 12); });
  expect_verdict(true, [](BatchedSketch& s) { return s.gathered(s.x, 12, 9, 3); });
  expect_verdict(false, [](BatchedSketch& s) { return s.gathered(s.x, 12, 10, 3); });
  expect_verdict(false, [](BatchedSketch& s) { return s.gathered(s.x, 12, -1, 3); });
  expect_verdict(false, [](BatchedSketch& s) { return s.gathered(s.x, 6, 0, 3); });
  expect_verdict(false, [](BatchedSketch& s) { return s.gathered(s.x, 0, 0, 3); });
  expect_verdict(false, [](BatchedSketch& s) { return s.range(s.n); });
  expect_verdict(false, [](BatchedSketch& s) { return s.b.cast(s.range(s.n), DType::kF32); });
}

/// The same elements under a shape whose factors are drawn, with the batch anywhere among them.
ValueId regrouped(BatchedSketch& s, ValueId x, Dice& dice, bool may_fold_batch) {
  int64_t left = product(s.shape(x)).min();
  Shape factors;
  for (const int64_t prime : {2, 3})
    for (; left % prime == 0; left /= prime)
      factors.insert(factors.begin() + dice.below(std::ssize(factors) + 1), prime);
  factors.emplace_back(left);
  factors.insert(factors.begin() + (dice.one_in(2) ? 0 : dice.below(std::ssize(factors))), s.n);
  Shape shape;
  for (const Dim& factor : factors) {
    const bool may_join = !shape.empty() && (may_fold_batch || (factor * shape.back()).is_constant());
    if (may_join && (shape.size() >= 4 || dice.one_in(2)))
      shape.back() = shape.back() * factor;
    else
      shape.push_back(factor);
  }
  return s.b.reshape(x, shape);
}

/// Half of these or so mix the samples.
ValueId next_of(BatchedSketch& s, ValueId x, Dice& dice) {
  const Shape shape = s.shape(x);
  const int rank = static_cast<int>(shape.size()), axis = dice.below(rank);
  const int64_t each = product(shape).min();
  switch (dice.below(12)) {
    case 0: return s.b.softmax(x, axis);
    case 1: return s.b.scan(x, {.axis = axis});
    case 2: return s.sum(x, s.b.reduce(x, Reduction::kMax, {axis}));
    case 3: return s.b.concat({x, s.sum(x, x)}, axis);
    case 4: return s.b.slice(x, axis, shape[axis] - 1, shape[axis], -1);
    case 5: return s.plus_tiled(x, axis, dice.between(1, 4));
    case 6: return s.sum(x, s.b.reshape(s.b.transpose(x, dice.permutation(rank)), shape));
    case 7: return s.gathered(x, dice.pick<int64_t>({each, each, each / 2}), dice.between(-1, 2), each / 2 + 1);
    case 8: return s.b.take_along(x, s.b.sort(x, {.axis = axis}, shape[axis]), axis);
    case 9: return s.b.transpose(x, dice.permutation(rank));
    default: return regrouped(s, x, dice, true);
  }
}

TEST(IndependentSamples, AreProvedOnlyWhereABatchGivesEachItsOwnResult) {
  const std::vector<int> seeds = test_seeds(3000);
  size_t proved = 0;
  for (const int seed : seeds) {
    Dice dice(seed);
    BatchedSketch s;
    ValueId y = regrouped(s, s.x, dice, true);
    for (int64_t steps = dice.between(1, 4); steps > 0; --steps) y = next_of(s, y, dice);
    if (!s.is_proved(regrouped(s, y, dice, false))) continue;
    SCOPED_TRACE(format("seed {}:\n{}", seed, to_string(s.graph)));
    s.expect_each_sample_as_alone();
    ++proved;
  }
  EXPECT_GE(20 * proved, seeds.size());
}

}  // namespace
}  // namespace tenon::testing
