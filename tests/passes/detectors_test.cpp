#include "passes/fixture.h"
#include "passes/gpu_passes.h"

namespace tenon::testing {
namespace {

class Detectors : public Passes {
 protected:
  static void add_convs(Graph& graph) { add_parallel_convs(graph, Precision::kFp16), optimize(graph); }

  ValueId image(int64_t side) { return b.input(format("x{}", graph.inputs.size()), kF32, {batch, 4, side, side}); }
  ValueId convolve(ValueId x, int64_t filters, const WindowAxis& axis = {1}, int64_t groups = 1) {
    const ValueId weights = constant({filters, graph[x].shape[1].constant() / groups, axis.size, axis.size});
    return b.conv(x, weights, constant({filters}), {{axis, axis}, groups});
  }
  /// 16 numbers for a box and 3 scores, at 13 places.
  ValueId levels() {
    std::vector<ValueId> parts;
    for (const int64_t side : {3, 2}) {
      const ValueId x = image(side);
      parts.push_back(b.reshape(b.concat({convolve(x, 16), convolve(x, 3)}, 1), {batch, 19, side * side}));
    }
    return b.concat(parts, 2);
  }

  const Dim batch = b.symbol("n", 1, 2, 4);
};

TEST_F(Detectors, AHeadAsUltralyticsExportsItEndsInASumAndOneMap) {
  const ValueId all = levels(), anchors = constant({1, 2, 13});
  const ValueId bins = b.transpose(b.reshape(b.slice(all, 1, 0, 16), {batch, 4, 4, 13}), {0, 2, 1, 3});
  const ValueId sides = b.reshape(b.conv(b.softmax(bins, 1), constant({1, 4, 1, 1}), {}, {{{1}, {1}}}), {batch, 4, 13});
  const ValueId low = binary(ScalarOp::kSubtract, anchors, b.slice(sides, 1, 0, 2));
  const ValueId high = binary(ScalarOp::kAdd, anchors, b.slice(sides, 1, 2, 2));
  const ValueId centre = with(ScalarOp::kDivide, binary(ScalarOp::kAdd, low, high), 2);
  const ValueId boxes = b.concat({centre, binary(ScalarOp::kSubtract, high, low)}, 1);
  const ValueId y = b.concat(
      {binary(ScalarOp::kMultiply, boxes, constant({13})), unary(ScalarOp::kSigmoid, b.slice(all, 1, 16, 3))}, 1);
  EXPECT_EQ(kernels_after(prepare_for_fp16, y),
            "conv conv conv conv concat softmax map reduce map map map concat concat");
}

TEST_F(Detectors, ASoftmaxBetweenTransposesIsSummedAlongItsOwnAxis) {
  const ValueId weights = b.transpose(b.softmax(image(5), 3), {0, 3, 1, 2});
  EXPECT_EQ(after(sum_weighed_softmaxes, convolve(weights, 1)), "softmax reshape map reduce transpose reshape map");
}

TEST_F(Detectors, AColumnWeighsASoftmaxToo) {
  EXPECT_EQ(kernels_after(sum_weighed_softmaxes, b.matmul(b.softmax(image(5), 3), constant({1, 1, 5, 1}))),
            "softmax map reduce");
}

TEST_F(Detectors, OtherProductsOfASoftmaxStay) {
  const ValueId x = image(5);
  b.output("across", convolve(b.softmax(x, 2), 1));
  b.output("window", convolve(b.softmax(x, 1), 1, {3, 1, 1, 1, 1}));
  b.output("logarithm", convolve(b.softmax(x, 1, true), 1));
  EXPECT_EQ(after(sum_weighed_softmaxes, convolve(b.softmax(x, 1), 2)).find("reduce"), std::string::npos);
}

TEST_F(Detectors, TheLastOfAStackNeedsNoOther) {
  const ValueId x = image(3), stack = b.concat({convolve(x, 2), convolve(x, 2), convolve(x, 2)}, 1);
  EXPECT_EQ(after(open_concats, b.slice(stack, 1, 4, 2)), "conv");
}

TEST_F(Detectors, AConcatenationThatIsCutWithinAPartStays) {
  const ValueId all = levels();
  b.output("whole parts", b.slice(all, 1, 16, 3));
  EXPECT_EQ(kernels_after(open_concats, b.slice(all, 1, 0, 15)), "conv conv concat conv conv concat concat");
}

TEST_F(Detectors, MapsOfDifferentTensorsStayApart) {
  const ValueId x = image(3), first = unary(ScalarOp::kExp, convolve(x, 2));
  const ValueId y = b.concat({first, unary(ScalarOp::kExp, convolve(x, 2))}, 1);
  EXPECT_EQ(after([](Graph& g) { join_sibling_maps(g); }, y), "conv map conv map concat");
}

TEST_F(Detectors, SiblingsJoinAlongAnyAxisAndBesideOtherParts) {
  const ValueId x = image(3), shared = unary(ScalarOp::kExp, x);
  b.output("shared", shared);
  const ValueId y = b.concat({x, unary(ScalarOp::kSin, shared), binary(ScalarOp::kAdd, shared, constant({1, 1, 1, 3})),
                              unary(ScalarOp::kCos, shared), x},
                             3);
  EXPECT_EQ(kernels_after([](Graph& g) { join_sibling_maps(g); }, y), "map map concat");
}

TEST_F(Detectors, AWindowWithinAnotherIsAddedToIt) {
  const ValueId x = image(7);
  const ValueId sum = binary(ScalarOp::kAdd, convolve(x, 6, {1, 2}, 2), convolve(x, 6, {3, 2, 2, 2, 2}, 2));
  EXPECT_EQ(after(add_convs, sum), "conv");
}

TEST_F(Detectors, TheMapAfterAddedConvolutionsKeepsItsOtherInputs) {
  const ValueId x = image(7);
  const ValueId y = b.elementwise({x, convolve(x, 4, {5, 1, 1, 2, 2}), convolve(x, 4, {3, 1, 1, 1, 1})},
                                  [](Operands v) { return max(v[2] + v[1], v[0]) + v[0]; });
  EXPECT_EQ(after(add_convs, y), "conv map");
}

TEST_F(Detectors, TheTermsAfterAddedConvolutionsAreStillAdded) {
  const ValueId x = image(7);
  const ValueId y = b.elementwise({convolve(x, 4, {3, 1, 1, 1, 1}), convolve(x, 4), x, constant({4, 1, 1})},
                                  [](Operands v) { return v[0] + v[1] + v[2] + v[3]; });
  EXPECT_EQ(after(add_convs, y), "conv map");
}

TEST_F(Detectors, ConvolutionsThatDoNotNestOrAreReadAgainStayApart) {
  const ValueId x = image(7);
  b.output("between taps", binary(ScalarOp::kAdd, convolve(x, 4, {3, 1, 1, 1, 1}), convolve(x, 4, {3, 1, 2, 2, 2})));
  const ValueId y =
      b.elementwise({convolve(x, 4), convolve(x, 4, {3, 1, 1, 1, 1})}, [](Operands v) { return (v[0] + v[1]) * v[0]; });
  EXPECT_EQ(after(add_convs, y), "conv conv map conv conv map");
}

TEST_F(Detectors, LargeLayersMakeOnlyTheRowsThatAreKept) {
  const auto rows_of_products = [&](int64_t typical_rows, bool is_output) {
    graph = {};
    const Dim rows = b.symbol("rows", 20, typical_rows, typical_rows);
    const ValueId x = b.input("x", kF32, {2, rows, 8}), scores = b.input("scores", kF32, {2, rows, 1});
    const ValueId hidden = unary(ScalarOp::kTanh, b.matmul(x, constant({1, 8, 16}), constant({16})));
    const ValueId boxes = b.elementwise({b.matmul(hidden, constant({1, 16, 4})), scores, constant({1, 1, 4})},
                                        [](Operands v) { return v[0] * v[2] + v[1]; });
    const Expr column = apply(ScalarOp::kRemainder, Expr::index(2), Expr::integer(1));
    const Expr row = Expr::fetch(1, DType::kI64, {Expr::index(0), Expr::index(1), column});
    const Expr box = Expr::fetch(0, kF32, {Expr::index(0), row, Expr::index(2)});
    b.output("y", b.add(Map{box * box}, {boxes, b.sort(scores, {1}, 3)}, kF32, {2, 3, 4}));
    if (is_output) b.output("boxes", boxes);
    const Graph before = graph;
    gather_rows_first(graph);
    verify(graph);
    const TensorMap inputs = {{"x", random_tensor(kF32, {2, 21, 8}, 1, -1, 1)},
                              {"scores", random_tensor(kF32, {2, 21, 1}, 2, -1, 1)}};
    EXPECT_LE(scaled_error(cpu::run(graph, inputs).at("y"), cpu::run(before, inputs).at("y")), tolerance_of(kF32));
    return graph[first<MatMul>().output()].shape[1].typical();
  };
  EXPECT_EQ(rows_of_products(10'000'000, false), 3);
  EXPECT_EQ(rows_of_products(10'000'000, true), 10'000'000);
  EXPECT_EQ(rows_of_products(1000, false), 1000);
}

TEST_F(Detectors, AScatterToFixedPlacesIsAMapInWhichTheLastUpdateWins) {
  const std::array<int64_t, 4> places = {4, -5, 2, 4};
  const ValueId indices = b.constant(tensor_from_integers(DType::kI64, {1, 1, 4, 1}, places));
  const ValueId updates = b.input("updates", kF32, {batch, 4, 4, 5});
  EXPECT_EQ(after(gather_fixed_scatters, b.scatter(image(5), indices, updates, {2})), "map");
}

TEST_F(Detectors, AScatterOutOfRangeStays) {
  const std::array<int64_t, 2> places = {1, 5};
  const ValueId indices = b.constant(tensor_from_integers(DType::kI64, {1, 1, 2, 1}, places));
  const ValueId updates = b.input("updates", kF32, {batch, 4, 2, 5});
  EXPECT_EQ(after(gather_fixed_scatters, b.scatter(image(5), indices, updates, {2})), "scatter");
}

}  // namespace
}  // namespace tenon::testing
