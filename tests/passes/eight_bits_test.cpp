#include <gmock/gmock.h>

#include <random>

#include "ir/quantization.h"
#include "ir/upsampling.h"
#include "passes/fixture.h"

namespace tenon::testing {
namespace {

using ::testing::Contains;
using ::testing::HasSubstr;
using ::testing::Pair;

/// Scales are powers of two, so that no rewrite can move a value across a step.
class EightBits : public Passes {
 protected:
  ValueId scalar(DType dtype, double value, int rank) {
    return b.constant(tensor_from_doubles(dtype, std::vector<int64_t>(rank, 1), {&value, 1}));
  }
  ValueId dequantize(ValueId steps, ValueId scale, ValueId zero) {
    const DType dtype = graph[steps].dtype;
    const Expr expr = dequantized(Expr::input(0, dtype), Expr::input(1, kF32), Expr::input(2, dtype), kF32);
    return b.add(Map{expr}, {steps, scale, zero}, kF32, graph[steps].shape);
  }
  ValueId on_grid(ValueId x, DType dtype = DType::kI8, int zero_point = 0, double step = 0x1p-6) {
    const ValueId scale = scalar(kF32, step, graph[x].rank()), zero = scalar(dtype, zero_point, graph[x].rank());
    const Expr expr = quantized(Expr::input(0, kF32), Expr::input(1, kF32), Expr::input(2, dtype), kF32, dtype);
    return dequantize(b.add(Map{expr}, {x, scale, zero}, dtype, graph[x].shape), scale, zero);
  }
  ValueId weights(const std::vector<int64_t>& shape, int axis, DType dtype = DType::kI8, int zero = 0) {
    std::vector<int64_t> along(shape.size(), 1);
    along[axis] = shape[axis];
    Tensor scales(kF32, along);
    for (int i = 0; i < shape[axis]; ++i) scales.elements<float>()[i] = i % 2 == 0 ? 0x1p-9F : 0x1p-10F;
    const ValueId steps = b.constant(random_tensor(dtype, shape, graph.values.size(), zero - 100, zero + 100));
    return dequantize(steps, b.constant(scales), scalar(dtype, zero, static_cast<int>(shape.size())));
  }
  ValueId convolve(ValueId x, DType dtype = DType::kI8) {
    const ValueId w = weights({16, graph[x].shape[1].constant(), 3, 3}, 0, dtype);
    return b.conv(x, w, std::nullopt, {{{3, 1, 1, 1, 1}, {3, 1, 1, 1, 1}}});
  }
  ValueId image(int64_t channels = 8) { return b.input("x", kF32, {2, channels, 6, 6}); }

  std::string kernels_in_8_bits(ValueId output, uint64_t seed = 1) {
    b.output("y", output);
    const Graph before = graph;
    remarks = use_8_bits(graph, Precision::kInt8);
    verify(graph);
    prepare_for_fp16(graph);
    expect_equivalent(graph, before, seed, 1e-5);
    if (seed == 1) expect_mutants_keep_their_results(before);
    return names_of_kernels(graph);
  }
  int64_t scaled_products() const { return std::ranges::count_if(graph.nodes, &Node::is_scaled_product); }

  std::map<std::string, std::string> remarks;
};

TEST_F(EightBits, AResidualBlockStoresNoFloats) {
  const ValueId x = on_grid(image(16));
  const ValueId hidden = on_grid(with(ScalarOp::kMax, convolve(x), 0), DType::kU8);
  EXPECT_EQ(kernels_in_8_bits(on_grid(binary(ScalarOp::kAdd, convolve(hidden), x))), "map conv map conv map");
  EXPECT_EQ(scaled_products(), 2);
}

TEST_F(EightBits, ALeakyMaximumOfAResidualSumKeepsItsSlope) {
  const ValueId x = on_grid(image(16)), sum = binary(ScalarOp::kAdd, convolve(x), x);
  const ValueId leaky = binary(ScalarOp::kMax, sum, with(ScalarOp::kMultiply, sum, 0.125));
  EXPECT_EQ(kernels_in_8_bits(convolve(on_grid(leaky))), "map conv map conv");
}

TEST_F(EightBits, AScaledProductBeforeASoftmaxIsNoAttention) {
  const ValueId scores = b.matmul(on_grid(b.input("x", kF32, {2, 40, 32})), weights({32, 16}, 1));
  EXPECT_EQ(kernels_in_8_bits(b.matmul(b.softmax(scores, 2), b.input("v", kF32, {2, 16, 24}))),
            "map matmul softmax matmul");
  EXPECT_EQ(scaled_products(), 1);
}

TEST_F(EightBits, AQuantisedShortcutIsStoredIn8Bits) {
  const ValueId x = on_grid(image(16)), shortcut = on_grid(convolve(x));
  const ValueId sum = binary(ScalarOp::kAdd, convolve(on_grid(convolve(x), DType::kU8)), shortcut);
  kernels_in_8_bits(convolve(on_grid(with(ScalarOp::kMax, sum, 0), DType::kU8)));
  const Uses uses(graph);
  for (const Node& node : graph.nodes) {
    if (!node.is_scaled_product() || uses.is_output[node.output()]) continue;
    const Node& epilogue = graph.nodes[uses.sole_consumer(node.output()).value()];
    EXPECT_EQ(std::ranges::count(epilogue.inputs, kF32, [&](ValueId id) { return graph[id].dtype; }), 1);
    // What is left is a rounding, after the residual if there is one.
    EXPECT_LE(before_nearest(epilogue.as<Map>()->expr).value()->depth, epilogue.inputs.size() == 1 ? 1 : 4);
  }
}

TEST_F(EightBits, AShortcutJoinsItsBlocksLastProductOnlyIfTheirScalesAgree) {
  for (const double step : {0x1p-6, 0x1p-5}) {
    graph = {};
    const auto pointwise = [&](ValueId x) { return b.conv(x, weights({32, 16, 1, 1}, 0), std::nullopt, {Window(2)}); };
    const ValueId x = on_grid(image(16), DType::kU8, 3), hidden = on_grid(convolve(x), DType::kU8, 0, step);
    kernels_in_8_bits(binary(ScalarOp::kAdd, pointwise(hidden), pointwise(x)));
    EXPECT_EQ(scaled_products(), step == 0x1p-6 ? 2 : 3);
  }
}

TEST_F(EightBits, Float8) {
  EXPECT_EQ(kernels_in_8_bits(convolve(on_grid(image(), DType::kF8E4M3), DType::kF8E4M3)), "map conv");
  EXPECT_EQ(scaled_products(), 1);
}

TEST_F(EightBits, PoolsSlicesAndConcatenationsKeepTheGrid) {
  const ValueId x = on_grid(image(16), DType::kU8, 37);
  const ValueId pooled = on_grid(b.pool(x, {Reduction::kMax, {{3, 1, 1, 1, 1}, {3, 1, 1, 1, 1}}}), DType::kU8, 37);
  const ValueId joined = on_grid(b.concat({b.slice(x, 1, 8, 8), pooled}, 1), DType::kU8, 37);
  EXPECT_EQ(kernels_in_8_bits(convolve(joined)), "map pool concat conv map");
  EXPECT_EQ(graph[first<Pool>().output()].dtype, DType::kU8);
}

TEST_F(EightBits, ATieGoesToTheEvenStepBeforeAnOddZeroPointIsAdded) {
  const ValueId x = on_grid(image(), DType::kU8, 128);
  EXPECT_EQ(kernels_in_8_bits(on_grid(x, DType::kU8, 37, 0x1p-5)), "map");
}

TEST_F(EightBits, QuantisationMovesIntoAConcatenationsParts) {
  const ValueId x = on_grid(image(16));
  const ValueId joined = b.concat({convolve(x), x}, 1);
  EXPECT_EQ(kernels_in_8_bits(convolve(on_grid(joined, DType::kI8, 0, 0x1p-5))), "map conv map map concat conv");
  EXPECT_EQ(graph[first<Concat>().output()].dtype, DType::kI8);
}

TEST_F(EightBits, AMeanReadsTheSteps) {
  const ValueId x = on_grid(image(16), DType::kU8, 37);
  const ValueId gated = binary(ScalarOp::kMultiply, x, b.reduce(x, Reduction::kMean, {2, 3}));
  EXPECT_EQ(kernels_in_8_bits(gated), "map reduce map map");
  EXPECT_EQ(graph[first<Reduce>().inputs[0]].dtype, DType::kU8);
}

TEST_F(EightBits, ALargeUpsampledPartIsMultipliedAtItsOwnSize) {
  const auto steps = [&](const std::string& name, const Shape& shape) {
    return dequantize(b.input(name, DType::kU8, shape), scalar(kF32, 0x1p-6, 4), scalar(DType::kU8, 9, 4));
  };
  const Map doubling = {repeating_fetch(0, kF32, {1, 1, 2, 2})};
  const ValueId large = b.add(doubling, {steps("small", {2, 16, 128, 128})}, kF32, {2, 16, 256, 256});
  const ValueId joined = b.concat({steps("x", {2, 8, 256, 256}), large}, 1);
  EXPECT_EQ(kernels_in_8_bits(b.conv(joined, weights({4, 24, 1, 1}, 0), constant({4}), {Window(2)})), "conv conv map");
  EXPECT_EQ(scaled_products(), 2);
}

TEST_F(EightBits, TheOtherSignednessRemovesAZeroPoint) {
  EXPECT_EQ(kernels_in_8_bits(convolve(on_grid(image(), DType::kI8, -128))), "map conv");
  EXPECT_EQ(graph[first<Conv>().inputs[0]].dtype, DType::kU8);
}

TEST_F(EightBits, ALinearLayerTakesItsTransposeBiasAndUnsignedWeights) {
  const ValueId x = on_grid(b.input("x", kF32, {3, 5, 24}), DType::kU8, 99);
  const ValueId product = b.matmul(x, b.transpose(weights({10, 24}, 0, DType::kU8, 128), {1, 0}));
  EXPECT_EQ(
      kernels_in_8_bits(binary(ScalarOp::kMultiply, binary(ScalarOp::kAdd, product, constant({10})), constant({10}))),
      "map matmul");
  EXPECT_EQ(scaled_products(), 1);
}

TEST_F(EightBits, ScalesAlongTheDepthStayInFloatsWithAReason) {
  const ValueId x = on_grid(b.input("x", kF32, {5, 24})), w = weights({24, 10}, 0);
  b.set_origins({"linear"});
  kernels_in_8_bits(b.matmul(x, w));
  EXPECT_EQ(scaled_products(), 0);
  EXPECT_THAT(remarks, Contains(Pair("linear", HasSubstr("more than one scale"))));
}

TEST_F(EightBits, PaddingIsARealZeroUnderAnyZeroPoint) {
  std::mt19937 random(5);
  const auto pick = [&](int64_t low, int64_t high) { return low + static_cast<int64_t>(random() % (high - low + 1)); };
  for (uint64_t seed = 0; seed < 60; ++seed) {
    graph = {};
    Window window(pick(1, 3));
    Shape shape = {2, 8};
    std::vector<int64_t> filters = {5, 8};
    for (WindowAxis& axis : window) {
      axis = {pick(1, 4), pick(1, 3), pick(1, 3), pick(0, 4), pick(0, 4)};
      const int64_t least =
          std::max<int64_t>(1, (axis.size - 1) * axis.dilation + 1 - (axis.pad_before + axis.pad_after).max());
      shape.push_back(seed % 2 == 0 ? Dim(least + pick(0, 3))
                                    : b.symbol(format("s{}", shape.size()), least, least + 1, least + 4));
      filters.push_back(axis.size);
    }
    const ValueId x = on_grid(b.input("x", kF32, shape), DType::kU8, static_cast<int>(pick(1, 127)));
    const ValueId w = weights(filters, 0);
    kernels_in_8_bits(b.conv(x, w, constant({5}), {window}), seed);
    ASSERT_EQ(scaled_products(), 1) << seed;
  }
}

}  // namespace
}  // namespace tenon::testing
