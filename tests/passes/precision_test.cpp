#include <cmath>

#include "passes/fixture.h"

namespace tenon::testing {
namespace {

using enum ScalarOp;

/// The CPU backend rounds each tensor to its stored type, so an overflow shows in its results.
class Fp16 : public Passes {
 protected:
  void apply_and_compare(ValueId y, double tolerance = 2e-3) {
    b.output("y", y);
    const Graph before = graph;
    apply_precision(graph, Precision::kFp16);
    expect_equivalent(graph, before, 1, tolerance);
  }
  /// With the number as a literal, as `optimize` leaves it.
  ValueId with(ScalarOp op, ValueId operand, double number) {
    return b.elementwise({operand}, [&](Operands a) { return apply(op, a[0], a[0].like(number)); });
  }
  ValueId named(const std::string& name, const std::function<ValueId()>& build) {
    b.set_origins({name});
    const ValueId y = build();
    graph[y].name = name + "_out";
    return y;
  }

  ValueId x = b.input("x", kF32, {4, 16});
};

TEST_F(Fp16, AHugeMaskStaysWideUntilTheSoftmax) {
  const ValueId mask = with(kMultiply, with(kAdd, x, 2), -1e30), scores = binary(kAdd, x, mask);
  const ValueId weights = b.softmax(b.transpose(with(kMax, scores, -1e30), {1, 0}), 1);
  apply_and_compare(unary(kNegate, weights));
  EXPECT_EQ(graph[mask].dtype, kF32);
  EXPECT_EQ(graph[weights].dtype, kF16);
}

TEST_F(Fp16, AHugeConstantKeepsItsConcatWide) {
  const ValueId both = b.concat({unary(kTanh, x), b.constant(random_tensor(kF32, {4, 1}, 1, 1e6, 2e6))}, 1);
  apply_and_compare(b.softmax(both, 1));
  EXPECT_EQ(graph[both].dtype, kF32);
}

TEST_F(Fp16, AnOpenClipIsNoHazard) {
  const ValueId y = b.elementwise({x}, [](Operands a) { return min(max(a[0], a[0].like(-3e38)), a[0].like(3e38)); });
  apply_and_compare(unary(kNegate, y));
  EXPECT_EQ(graph[y].dtype, kF16);
}

TEST_F(Fp16, TheInsideOfALengthStaysWide) {
  const ValueId large = with(kMultiply, x, 1000),
                squares = b.elementwise({large}, [](Operands a) { return a[0] * a[0]; });
  const ValueId length = with(kMax, unary(kSqrt, b.reduce(squares, Reduction::kSum, {1})), 1e-12);
  const ValueId unit = binary(kDivide, large, length);
  apply_and_compare(unary(kNegate, unit));
  EXPECT_EQ(graph[large].dtype, kF16);
  EXPECT_EQ(graph[unit].dtype, kF16);
}

TEST_F(Fp16, ATinyEpsilonSurvives) { apply_and_compare(unary(kLog, with(kAdd, with(kMax, x, 0), 1e-12))); }

TEST_F(Fp16, AnExponentialIsMultipliedInTf32) {
  apply_and_compare(unary(kLog, b.matmul(unary(kExp, with(kAdd, x, 3)), constant({16, 2}))));
  EXPECT_EQ(first<MatMul>().as<MatMul>()->multiply, Multiply::kTf32);
}

TEST_F(Fp16, RotaryAnglesAreExact) {
  const ValueId positions = b.add(Map{cast(Expr::index(0) + Expr::integer(5000), kF32)}, {}, kF32, {9, 1});
  const ValueId sines = unary(kSin, b.matmul(positions, constant({1, 8})));
  apply_and_compare(unary(kNegate, sines));
  EXPECT_EQ(first<MatMul>().as<MatMul>()->multiply, Multiply::kExact);
  EXPECT_EQ(graph[sines].dtype, kF16);
}

TEST_F(Fp16, AnglesStayWideThroughViewsAndSums) {
  const ValueId steps = with(kMultiply, with(kAdd, x, 2), 300), phases = b.scan(b.transpose(steps, {1, 0}), {});
  const ValueId sines = unary(kSin, phases);
  apply_and_compare(binary(kAdd, sines, unary(kCos, phases)));
  EXPECT_EQ(graph[steps].dtype, kF32);
  EXPECT_EQ(graph[sines].dtype, kF16);
}

TEST_F(Fp16, AProductIsExactIfItMakesNothingButAngles) {
  const ValueId features = unary(kTanh, x), angles = b.matmul(features, constant({16, 16}));
  const ValueId stream = b.matmul(unary(kSin, angles), constant({16, 16}));
  apply_and_compare(binary(kAdd, stream, unary(kSin, stream)));
  EXPECT_EQ(graph[features].dtype, kF32);
  EXPECT_EQ(graph.nodes[1].as<MatMul>()->multiply, Multiply::kExact);
  EXPECT_EQ(graph.nodes[3].as<MatMul>()->multiply, Multiply::kF16);
}

TEST_F(Fp16, AConvolutionIsExactIfItMakesNothingButAngles) {
  const auto mixed = [&](ValueId from) { return b.conv(from, constant({4, 4, 1}), std::nullopt, {{{1}}}); };
  const ValueId features = unary(kTanh, b.input("signal", kF32, {1, 4, 8})), sines = unary(kSin, mixed(features));
  const ValueId stream = mixed(sines), wave = unary(kSin, stream);
  // Snake's x + sin(x)^2.
  apply_and_compare(mixed(binary(kAdd, stream, binary(kMultiply, wave, wave))));
  std::vector<Multiply> multiplies;
  for (const Node& node : graph.nodes)
    if (const auto* conv = node.as<Conv>()) multiplies.push_back(conv->multiply);
  EXPECT_EQ(multiplies, (std::vector{Multiply::kExact, Multiply::kF16, Multiply::kF16}));
  EXPECT_EQ(graph[features].dtype, kF32);
  EXPECT_EQ(graph[sines].dtype, kF16);
}

TEST_F(Fp16, ScoresStayWideWhereAttentionIsNotOneKernel) {
  for (const DType dtype : {kF32, kF16}) {
    graph = {};
    const ValueId q = with(kMultiply, b.input("q", dtype, {8, 161}), 200);
    const ValueId scores = b.matmul(q, b.transpose(q, {1, 0})), scaled = with(kMultiply, scores, 0.5);
    const ValueId weights = b.softmax(scaled, 1), logits = b.matmul(b.matmul(weights, q), constant({161, 4}, dtype));
    b.output("y", b.softmax(logits, 1));
    apply_precision(graph, dtype == kF32 ? Precision::kFp16 : Precision::kTf32);
    EXPECT_EQ((std::vector{graph[scores].dtype, graph[scaled].dtype, graph[weights].dtype, graph[logits].dtype}),
              (std::vector{kF32, kF32, kF16, kF16}));
  }
}

TEST_F(Fp16, APatternOutweighsAWidening) {
  named("one", [&] { return b.matmul(x, constant({16, 16})); });
  const Precisions precisions(graph, Precision::kFp16, {{{"one", Precision::kBf16}}}, {"one", "two"});
  EXPECT_EQ(precisions.of({"one", "two"}), Precision::kBf16);
  EXPECT_EQ(precisions.of({"two", "three"}), Precision::kFp32);
  EXPECT_EQ(precisions.named_for({"two"}), std::nullopt);
}

TEST_F(Fp16, ASamplingGridStaysWideBackToItsLayer) {
  const ValueId features = unary(kTanh, x), offsets = b.matmul(features, constant({16, 2}));
  const ValueId grid = with(kAdd, offsets, 3000);
  b.output("y", b.cast(unary(kFloor, grid), DType::kI64));
  apply_precision(graph, Precision::kBf16);
  EXPECT_EQ(graph[features].dtype, DType::kBF16);
  EXPECT_EQ(graph[offsets].dtype, kF32);
  EXPECT_EQ(graph[grid].dtype, kF32);
}

TEST_F(Fp16, PatternsNameNodesAndTensorsAndTheLastHolds) {
  const ValueId one = named("/a/one", [&] { return b.matmul(x, constant({16, 16})); });
  const ValueId two = named("/a/two", [&] { return b.matmul(one, constant({16, 16})); });
  const ValueId three = named("three", [&] { return b.softmax(two, 0); });
  const ValueId view = named("view[0]", [&] { return b.reshape(three, {64}); });
  const ValueId forced = named("exp", [&] { return unary(kExp, view); });
  b.output("y", named("last", [&] { return b.softmax(forced, 0); }));
  const std::vector<LayerPrecision> layers = {
      {"/a/*"}, {"*/tw?", Precision::kBf16}, {"view[0]_out"}, {"exp", Precision::kFp16}};
  const Precisions precisions(graph, Precision::kFp16, layers);
  apply_precision(graph, precisions);
  verify(graph);
  EXPECT_EQ((std::vector{graph[one].dtype, graph[two].dtype, graph[three].dtype, graph[forced].dtype}),
            (std::vector{kF32, DType::kBF16, kF32, kF16}));
  EXPECT_EQ(first<MatMul>().as<MatMul>()->multiply, Multiply::kExact);
  EXPECT_EQ(precisions.of({"/a/two", "/a/one", "last"}), Precision::kFp32);
  EXPECT_THROW(Precisions(graph, Precision::kFp16, {{{"/a"}}}), Error);
}

}  // namespace
}  // namespace tenon::testing
