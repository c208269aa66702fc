#include <set>

#include "passes/fixture.h"

namespace tenon::testing {
namespace {

TEST_F(Passes, DeadNodesAndTheirConstantsGo) {
  const ValueId x = b.input("x", kF32, {3}), unused = constant({3});
  unary(ScalarOp::kExp, binary(ScalarOp::kAdd, x, unused));
  EXPECT_EQ(after(remove_dead_code, b.softmax(x, 0)), "softmax");
  EXPECT_FALSE(graph[unused].constant);
}

TEST_F(Passes, ConstantsFoldAndTheirStagesAreFreed) {
  const ValueId stage = b.cast(constant({5, 3}, kF16), kF32), w = b.transpose(stage, {1, 0});
  EXPECT_EQ(after(fold_constants, b.matmul(b.input("x", kF32, {2, 3}), w)), "matmul");
  EXPECT_FALSE(graph[stage].constant);
}

TEST_F(Passes, SymbolsDoNotFold) {
  const Dim n = b.symbol("n", 1, 2, 4);
  b.input("x", kF32, {n});
  const ValueId size = b.add(Map{cast(Expr::size(n), kF32)}, {}, kF32, {1});
  EXPECT_EQ(after(fold_constants, b.concat({size, b.slice(constant({5}), 0, n, 1)}, 0)), "map slice concat");
}

TEST_F(Passes, ALargeBroadcastIsNeverStored) {
  const ValueId wide = b.broadcast_to(constant({1, 300}), {300, 300});
  EXPECT_EQ(after(optimize, binary(ScalarOp::kAdd, b.input("x", kF32, {300, 300}), wide)), "map");
  for (const Value& value : graph.values) EXPECT_LE(value.constant ? value.constant->count() : 0, 300);
}

TEST_F(Passes, BroadcastWeightsAreStored) {
  const ValueId w = b.reshape(b.broadcast_to(constant({1}), {90000}), {300, 300});
  EXPECT_EQ(after(fold_constants, b.matmul(b.input("x", kF32, {1, 300}), w)), "matmul");
}

TEST_F(Passes, AConstantThatWouldTakeHoursIsLeftToTheRun) {
  b.output("y", b.pool(b.constant(Tensor(DType::kI8, {1, 1, 4096, 4096})), {Reduction::kMax, {{2048}, {2048}}}));
  fold_constants(graph);
  EXPECT_EQ(graph.nodes.size(), 1);
}

TEST_F(Passes, ViewsThatCancelVanish) {
  ValueId x = b.transpose(b.transpose(b.input("x", kF32, {2, 3, 4}), {1, 2, 0}), {2, 0, 1});
  x = b.concat({b.reshape(b.reshape(x, {6, 4}), {2, 3, 4}), constant({2, 0, 4})}, 1);
  EXPECT_EQ(after(simplify_views, b.elementwise({x}, [](Operands a) { return a[0]; })), "");
}

TEST_F(Passes, ViewsMergeAndAReversalStays) {
  ValueId x = b.transpose(b.transpose(b.input("x", kF32, {2, 3, 4}), {1, 0, 2}), {0, 2, 1});
  x = b.transpose(b.reshape(x, {24, 1}), {1, 0});
  EXPECT_EQ(after(simplify_views, b.slice(x, 1, 23, 24, -1)), "transpose reshape slice");
}

TEST_F(Passes, BatchNormFoldsIntoConv) {
  EXPECT_EQ(after(fold_affine, unary(ScalarOp::kTanh, batch_norm(batch_norm(conv())))), "conv map");
}

TEST_F(Passes, FoldedHalfWeightsAreFloatButMultiplyAsHalf) {
  EXPECT_EQ(after(fold_affine, batch_norm(conv(kF16))), "conv");
  EXPECT_EQ(graph[graph.nodes[0].inputs[1]].dtype, kF32);
  apply_precision(graph, Precision::kTf32);
  EXPECT_EQ(graph.nodes[0].as<Conv>()->multiply, Multiply::kF16);
}

TEST_F(Passes, OnlyABiasFoldsIntoAProductOfInputs) {
  const ValueId product = b.matmul(b.input("a", kF32, {2, 3}), b.input("b", kF32, {3, 5}));
  const ValueId biased = binary(ScalarOp::kAdd, product, constant({1, 5}));
  EXPECT_EQ(after(fold_affine, binary(ScalarOp::kMultiply, biased, constant({1, 5}))), "matmul map");
}

TEST_F(Passes, AnAffineMapAlongAnotherAxisStays) {
  EXPECT_EQ(after(fold_affine, binary(ScalarOp::kMultiply, conv(), constant({1, 1, 4, 1}))), "conv map");
}

TEST_F(Passes, ASquareIsNotAffine) {
  const ValueId y = conv();
  EXPECT_EQ(after(fold_affine, binary(ScalarOp::kMultiply, y, y)), "conv map");
}

TEST_F(Passes, AProductWithTwoReadersStays) {
  const ValueId y = conv();
  b.output("raw", y);
  EXPECT_EQ(after(fold_affine, batch_norm(y)), "conv map");
}

TEST_F(Passes, AnInfiniteScaleStays) {
  b.output("y", b.elementwise({conv()}, [](Operands a) { return a[0] / a[0].like(0); }));
  fold_affine(graph);
  EXPECT_EQ(names_of_nodes(graph), "conv map");
}

TEST_F(Passes, ADiamondBecomesOneMapWithOneInput) {
  const ValueId x =
      binary(ScalarOp::kAdd, b.input("x", kF32, {7}), b.constant(tensor_from_doubles(kF32, {1}, {{0.5}})));
  EXPECT_EQ(after(fuse_maps, binary(ScalarOp::kMultiply, x, unary(ScalarOp::kSigmoid, x))), "map");
  EXPECT_EQ(to_string(graph.nodes[0].as<Map>()->expr), "t0 = add(in0, 0.5); multiply(t0, sigmoid(t0))");
  EXPECT_EQ(graph.nodes[0].inputs.size(), 1);
}

TEST_F(Passes, WorkDoesNotCrossABroadcast) {
  const ValueId gate = b.broadcast_to(unary(ScalarOp::kSigmoid, b.input("gate", kF32, {4, 1})), {4, 9});
  EXPECT_EQ(after(fuse_maps, binary(ScalarOp::kMultiply, b.input("x", kF32, {4, 9}), gate)), "map map");
  EXPECT_EQ(graph[graph.nodes[1].inputs[1]].shape, (Shape{4, 1}));
}

TEST_F(Passes, ABroadcastPositionIsZero) {
  const ValueId rows = b.add(Map{Expr::index(0)}, {}, DType::kI64, {1, 3});
  const ValueId sum = binary(ScalarOp::kAdd, b.input("x", DType::kI64, {4, 3}), rows);
  EXPECT_EQ(after(fuse_maps, b.cast(sum, kF32)), "map");
}

TEST_F(Passes, AFetchedMapStaysInMemory) {
  const ValueId x = unary(ScalarOp::kExp, b.input("x", kF32, {5}));
  const Expr next = Expr::fetch(0, kF32, {Expr::index(0) + Expr::integer(1)});
  EXPECT_EQ(after(fuse_maps, b.add(Map{next - Expr::input(0, kF32)}, {x}, kF32, {5})), "map map");
}

TEST_F(Passes, ALongChainFusesIntoBoundedMaps) {
  ValueId x = b.input("x", kF32, {3});
  for (int i = 0; i < 5000; ++i) x = unary(ScalarOp::kNegate, x);
  after(optimize, x);
  EXPECT_LE(graph.nodes.size(), 80);
  for (const Node& node : graph.nodes) EXPECT_LE(to_tape(node.as<Map>()->expr).size(), 128);
}

TEST_F(Passes, ZeroPaddingFoldsIntoConv) { EXPECT_EQ(after(fold_padding, padded_conv(0)), "conv"); }
TEST_F(Passes, OtherPaddingStays) { EXPECT_EQ(after(fold_padding, padded_conv(1)), "map conv"); }
TEST_F(Passes, PaddingThatAlsoMasksStays) { EXPECT_EQ(after(fold_padding, padded_conv(0, 5)), "map conv"); }

TEST_F(Passes, ViewsShareTheirPrecision) {
  const ValueId viewed = b.reshape(b.input("x", kF32, {6}), {2, 3}), token = constant({1, 3});
  const ValueId inner = b.concat({token, unary(ScalarOp::kTanh, viewed)}, 0);
  const ValueId product = b.matmul(inner, constant({3, 4}));
  b.output("y", b.transpose(product, {1, 0}));
  apply_precision(graph, Precision::kBf16);
  verify(graph);
  EXPECT_EQ(graph[inner].dtype, DType::kBF16);
  for (const ValueId id : {viewed, token, product}) EXPECT_EQ(graph[id].dtype, kF32);
  EXPECT_EQ(names_of_nodes(graph), "reshape map concat matmul transpose");
  EXPECT_EQ(graph.nodes[3].as<MatMul>()->multiply, Multiply::kBF16);
}

TEST_F(Passes, Fp32WidensAndIsExact) {
  const ValueId inner = conv(kF16);
  b.output("y", unary(ScalarOp::kTanh, inner));
  apply_precision(graph, Precision::kFp32);
  EXPECT_EQ(graph[inner].dtype, kF32);
  EXPECT_EQ(graph.nodes[0].as<Conv>()->multiply, Multiply::kExact);
}

TEST_F(Passes, Tf32LeavesDoublesExact) {
  b.output("y", conv());
  const ValueId wide = b.input("wide", DType::kF64, {2, 2});
  b.output("z", b.matmul(wide, wide));
  apply_precision(graph, Precision::kTf32);
  EXPECT_EQ(graph.nodes[0].as<Conv>()->multiply, Multiply::kTf32);
  EXPECT_EQ(graph.nodes[1].as<MatMul>()->multiply, Multiply::kExact);
}

TEST(RandomGraphs, AreValidAndVaried) {
  std::set<std::string_view> seen;
  for (uint64_t seed = 0; seed < 100; ++seed) {
    const Graph graph = random_graph(seed);
    verify(graph);
    for (const Node& node : graph.nodes) seen.insert(name_of(node.op));
  }
  for (const char* name :
       {"map", "reshape", "transpose", "slice", "concat", "reduce", "pool", "conv", "matmul", "softmax"})
    EXPECT_TRUE(seen.contains(name)) << name;
}

TEST(RandomGraphs, EachPassKeepsTheResults) {
  for (uint64_t seed = 0; seed < 100; ++seed) {
    const Graph before = random_graph(seed);
    for (const auto pass : {fold_constants, remove_dead_code, simplify_views, fold_affine, fuse_maps, fold_padding,
                            merge_duplicates, fuse_norms, join_slices}) {
      Graph graph = before;
      pass(graph);
      expect_equivalent(graph, before, seed);
    }
  }
}

TEST(RandomGraphs, OptimizeKeepsTheResultsAndLeavesNothingToDo) {
  for (uint64_t seed = 0; seed < 1000; ++seed) {
    const Graph before = random_graph(seed);
    Graph graph = before;
    optimize(graph);
    expect_equivalent(graph, before, seed);
    const std::string once = to_string(graph);
    optimize(graph);
    ASSERT_EQ(to_string(graph), once) << "seed " << seed;
  }
}

TEST(RandomGraphs, OptimizeForGpuKeepsTheResults) {
  for (uint64_t seed = 0; seed < 500; ++seed) {
    const Graph before = random_graph(seed);
    Graph graph = before;
    prepare_for_fp16(graph);
    expect_equivalent(graph, before, seed);
  }
}

TEST(RandomGraphs, EachPrecisionStaysClose) {
  for (uint64_t seed = 0; seed < 100; ++seed) {
    const Graph before = random_graph(seed);
    for (const auto& [precision, dtype] : {std::pair{Precision::kFp32, kF32},
                                           {Precision::kTf32, kF32},
                                           {Precision::kFp16, kF16},
                                           {Precision::kBf16, DType::kBF16}}) {
      Graph graph = before;
      optimize(graph);
      apply_precision(graph, precision);
      expect_equivalent(graph, before, seed, tolerance_of(dtype));
    }
  }
}

}  // namespace
}  // namespace tenon::testing
