// Norms and attention, in the forms that exporters write.
#include <cmath>

#include "passes/fixture.h"

namespace tenon::testing {
namespace {

using enum ScalarOp;

class Norms : public Passes {
 protected:
  ValueId mean(ValueId of, std::vector<int> axes = {1}) { return b.reduce(of, Reduction::kMean, std::move(axes)); }
  ValueId deviation(const std::vector<int>& axes = {1}) { return binary(kSubtract, x, mean(x, axes)); }
  ValueId padded_variance(ValueId d) { return with(kAdd, mean(binary(kMultiply, d, d)), 1e-5); }

  ValueId x = b.input("x", kF32, {b.symbol("n", 1, 2, 4), 6, 5});
};

TEST_F(Norms, PiecesWithTheDeviationComputedTwice) {
  const ValueId variance = mean(with(kPower, deviation(), 2));
  const ValueId y = binary(kDivide, deviation(), unary(kSqrt, with(kAdd, variance, 0.25)));
  EXPECT_EQ(after(optimize, binary(kMultiply, y, constant({6, 1}))), "norm map");
  EXPECT_EQ(settings_of(graph.nodes[0].op), "axes=[1] epsilon=0.25 center");
}

TEST_F(Norms, RootMeanSquareByAReciprocal) {
  const ValueId inverse =
      b.elementwise({padded_variance(x)}, [](Operands a) { return a[0].like(1) / apply(kSqrt, a[0]); });
  EXPECT_EQ(after(optimize, binary(kMultiply, inverse, x)), "norm");
  EXPECT_FALSE(graph.nodes[0].as<Norm>()->center);
}

TEST_F(Norms, ANegativePower) {
  const ValueId d = deviation();
  EXPECT_EQ(after(optimize, binary(kMultiply, d, with(kPower, padded_variance(d), -0.5))), "norm");
}

TEST_F(Norms, AMeanOverOtherAxesStaysOutside) {
  const ValueId d = deviation({2});
  EXPECT_EQ(after(optimize, binary(kDivide, d, unary(kSqrt, padded_variance(d)))), "reduce map norm");
}

TEST_F(Norms, AnotherTensorsVarianceIsNoNorm) {
  EXPECT_EQ(after(optimize, binary(kDivide, x, unary(kSqrt, padded_variance(deviation())))).find("norm"),
            std::string::npos);
}

TEST_F(Norms, GroupsKeepTheirAxesApartAndTakeAnEpilogue) {
  const Shape shape = graph[x].shape;
  const ValueId y = b.reshape(b.norm(b.reshape(x, {shape[0], 2, 15}), {{2}, 1e-5}), shape);
  EXPECT_EQ(after(prepare_for_fp16, binary(kMultiply, y, constant({6, 1}))), "reshape norm map reshape");
  EXPECT_EQ(graph.nodes[1].as<Norm>()->axes, (std::vector{2, 3}));
}

class Attentions : public Passes {
 protected:
  ValueId heads(const std::string& name, const Dim& count, int64_t size = 8) {
    return b.transpose(b.input(name, kF32, {batch, count, 3, size}), {0, 2, 1, 3});
  }
  ValueId scores() { return b.matmul(q, b.transpose(k, {0, 1, 3, 2})); }
  ValueId weigh(ValueId scores) { return b.matmul(b.softmax(scores, 3), v); }
  ValueId filled(ValueId scores, double fill) {
    // Some rows are hidden altogether.
    return b.elementwise({scores, b.input("keep", DType::kBool, {batch, 1, 5, length})}, [&](Operands a) {
      return select(a[1] & (Expr::integer(0) < Expr::index(2)), a[0], a[0].like(fill));
    });
  }
  const Attention& op() const { return *first<Attention>().as<Attention>(); }
  Shape mask_shape() const { return graph[first<Attention>().inputs.at(3)].shape; }

  Dim batch = b.symbol("batch", 2, 2, 3), length = b.symbol("length", 4, 6, 9);
  ValueId q = heads("q", 5), k = heads("k", length), v = heads("v", length, 16);
};

TEST_F(Attentions, FactorsAnywhereJoinTheScale) {
  q = with(kMultiply, q, 0.5), k = with(kDivide, k, 2);
  EXPECT_EQ(kernels_after(prepare_for_fp16, weigh(with(kMultiply, scores(), 3))), "attention");
  EXPECT_EQ(op().scale, 0.75);
}

TEST_F(Attentions, ABroadcastMaskStaysSmall) {
  const ValueId mask = b.broadcast_to(b.input("mask", kF32, {batch, 1, 1, length}), {batch, 1, 5, length});
  EXPECT_EQ(kernels_after(prepare_for_fp16, weigh(binary(kAdd, with(kDivide, scores(), 4), mask))), "attention");
  EXPECT_EQ(mask_shape(), (Shape{batch, 1, 1, length}));
}

TEST_F(Attentions, RepeatedHeadsAreShared) {
  const auto repeated = [&](const std::string& name) {
    const ValueId own = b.reshape(heads(name, length), {batch, 3, 1, length, 8});
    return b.reshape(b.broadcast_to(own, {batch, 3, 2, length, 8}), {batch, 6, length, 8});
  };
  q = b.input("wide q", kF32, {batch, 6, 5, 8}), k = repeated("shared k"), v = repeated("shared v");
  EXPECT_EQ(kernels_after(prepare_for_fp16, weigh(scores())), "attention");
}

TEST_F(Attentions, OneHeadServesAll) {
  k = b.input("one k", kF32, {batch, 1, length, 8}), v = b.input("one v", kF32, {batch, 1, length, 8});
  EXPECT_EQ(kernels_after(prepare_for_fp16, weigh(scores())), "attention");
}

TEST_F(Attentions, ALongConstantMaskGetsItsSpans) {
  k = heads("long k", 300), v = heads("long v", 300);
  const ValueId hidden = b.elementwise({scores()}, [](Operands a) {
    return select(Expr::index(3) <= Expr::index(2) * Expr::integer(60), a[0], a[0].like(-HUGE_VAL));
  });
  EXPECT_EQ(kernels_after(prepare_for_fp16, weigh(hidden)), "attention");
  const std::optional<Tensor>& spans = graph[first<Attention>().inputs.at(Attention::kSpans)].constant;
  ASSERT_TRUE(spans);
  EXPECT_EQ(to_integers(*spans), (std::vector<int64_t>{0, 1, 1, 0, 61, 1, 0, 121, 1, 0, 181, 1, 0, 241, 1}));
}

TEST_F(Attentions, AMaskThatIsReadFewTimesGetsNoSpans) {
  k = heads("long k", 600), v = heads("long v", 600);
  after(prepare_for_fp16, weigh(binary(kAdd, scores(), b.input("mask", kF32, {batch, 1, 5, 600}))));
  EXPECT_EQ(first<Attention>().inputs.size(), size_t{Attention::kSpans});
}

TEST_F(Attentions, AMaskOfRangesAndGathersIsOneRowFromOneMap) {
  const auto range = [&](const Dim& count, const Shape& shape) {
    return b.reshape(b.add(Map{Expr::integer(0) + Expr::index(0)}, {}, DType::kI64, {count}), shape);
  };
  const ValueId keep = b.input("keep", DType::kBool, {batch, length});
  const Expr picked = Expr::fetch(0, DType::kBool, {Expr::input(1, DType::kI64), Expr::input(2, DType::kI64)});
  const ValueId keys = b.add(Map{picked}, {keep, range(batch, {batch, 1, 1, 1}), range(length, {1, 1, 1, length})},
                             DType::kBool, {batch, 1, 1, length});
  const ValueId queries = b.elementwise({range(5, {5, 1})}, [](Operands a) { return Expr::integer(0) <= a[0]; });
  const ValueId mask = b.elementwise({binary(kAnd, keys, queries)}, [](Operands a) {
    return select(a[0], Expr::constant(kF32, 0), Expr::constant(kF32, -3e38));
  });
  EXPECT_EQ(kernels_after(prepare_for_fp16, weigh(binary(kAdd, scores(), mask))), "map attention");
  EXPECT_EQ(mask_shape(), (Shape{batch, 1, 1, length}));
}

TEST_F(Attentions, BiasesAreAddedAcrossReshapesAndScaledWithTheScores) {
  const ValueId biased = b.reshape(binary(kAdd, scores(), constant({3, 5, 1})), {batch, 15, length});
  const ValueId masked = binary(kSubtract, with(kMultiply, biased, 0.5), b.input("mask", kF32, {batch, 1, length}));
  EXPECT_TRUE(
      kernels_after(prepare_for_fp16, weigh(b.reshape(masked, {batch, 3, 5, length}))).ends_with("map attention"));
}

TEST_F(Attentions, TheLowestFloatAsAFill) {
  EXPECT_EQ(kernels_after(prepare_for_fp16, weigh(filled(scores(), -3.4e38))), "map attention");
}

TEST_F(Attentions, AMildFillStillGivesEqualWeights) {
  EXPECT_EQ(kernels_after(prepare_for_fp16, weigh(filled(scores(), -1e4))), "map attention");
}

TEST_F(Attentions, AFillThatCanWinStaysApart) {
  EXPECT_EQ(kernels_after(prepare_for_fp16, weigh(filled(scores(), -1))), "matmul map softmax matmul");
}

TEST_F(Attentions, NanWeightsBecomeZero) {
  const ValueId weights = b.elementwise({b.softmax(filled(scores(), -HUGE_VAL), 3)},
                                        [](Operands a) { return select(apply(kIsNan, a[0]), a[0].like(0), a[0]); });
  EXPECT_EQ(kernels_after(prepare_for_fp16, b.matmul(weights, v)), "map attention");
  EXPECT_TRUE(op().zero_masked_rows);
}

TEST_F(Attentions, HeadsMergedIntoTheBatchAreSplitAgain) {
  const auto merged = [&](ValueId x) { return b.reshape(x, {batch * 3, graph[x].shape[2], graph[x].shape[3]}); };
  const ValueId weights = b.softmax(b.matmul(merged(q), b.transpose(merged(k), {0, 2, 1})), 2);
  EXPECT_EQ(after(prepare_for_fp16, b.reshape(b.matmul(weights, merged(v)), {batch, 3, 5, 16})),
            "transpose transpose transpose attention");
}

TEST_F(Attentions, ASoftCapStaysApart) {
  EXPECT_EQ(kernels_after(prepare_for_fp16, weigh(unary(kTanh, scores()))), "matmul map softmax matmul");
}

TEST_F(Attentions, ASoftmaxOverQueriesStaysApart) {
  EXPECT_EQ(kernels_after(prepare_for_fp16, b.matmul(b.softmax(scores(), 2), v)), "matmul softmax matmul");
}

TEST_F(Attentions, WeightsThatAreAnOutputStayApart) {
  const ValueId weights = b.softmax(scores(), 3);
  b.output("weights", weights);
  EXPECT_EQ(kernels_after(prepare_for_fp16, b.matmul(weights, v)), "matmul softmax matmul");
}

TEST_F(Attentions, AnOddHeadSizeIsFused) {
  v = heads("odd", length, 12);
  EXPECT_EQ(kernels_after(prepare_for_fp16, weigh(scores())), "attention");
}

TEST_F(Attentions, ALargeHeadStaysApartWhileItsScoresAreFew) {
  v = heads("large", length, 264);
  EXPECT_EQ(kernels_after(prepare_for_fp16, weigh(scores())), "matmul softmax matmul");
}

TEST_F(Attentions, Tf32IsFused) {
  const auto in_tf32 = [](Graph& graph) { optimize_for_gpu(graph, Precision::kTf32); };
  EXPECT_EQ(kernels_after(in_tf32, weigh(scores())), "attention");
}

TEST_F(Attentions, ExactMultiplyingStaysApart) {
  const auto exactly = [](Graph& graph) { optimize_for_gpu(graph, Precision::kFp32); };
  EXPECT_EQ(kernels_after(exactly, weigh(scores())), "matmul softmax matmul");
}

TEST_F(Attentions, ExactMultiplyingIsFusedWhereItsScoresWouldFillTheGpu) {
  q = k = v = heads("long", 8192);
  b.output("y", weigh(scores()));
  optimize_for_gpu(graph, Precision::kFp32);
  EXPECT_EQ(names_of_kernels(graph), "attention");
}

}  // namespace
}  // namespace tenon::testing
