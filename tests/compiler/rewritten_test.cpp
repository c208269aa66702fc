// The rewrites for transformers: each leaves the results as they were, and the work in fewer kernels.
#include "compiler/schedule.h"
#include "passes/fixture.h"

namespace tenon::testing {
namespace {

class Rewritten : public Passes {
 protected:
  ValueId linear(ValueId x, int64_t columns) {
    const int64_t depth = graph[x].shape.back().constant();
    return b.matmul(x, b.constant(random_tensor(kF32, {depth, columns}, graph.values.size(), -0.3, 0.3)),
                    constant({columns}));
  }
  ValueId silu(ValueId x) { return binary(ScalarOp::kMultiply, x, unary(ScalarOp::kSigmoid, x)); }
  ValueId by_head(ValueId x, int64_t size) {
    const Shape shape = graph[x].shape;
    return b.transpose(b.reshape(x, {shape[0], shape[1], floor_div(shape[2], size), size}), {0, 2, 1, 3});
  }
  ValueId turned(ValueId x, ValueId cos, ValueId sin, bool in_pairs = false) {
    const Shape shape = graph[x].shape;
    const Dim half = floor_div(shape[3], 2);
    const auto part = [&](int which) {
      return in_pairs ? b.reshape(b.slice(x, 3, which, half, 2), {shape[0], shape[1], shape[2], half, 1})
                      : b.slice(x, 3, half * which, half);
    };
    const ValueId quarter = b.reshape(b.concat({unary(ScalarOp::kNegate, part(1)), part(0)}, in_pairs ? 4 : 3), shape);
    return binary(ScalarOp::kAdd, binary(ScalarOp::kMultiply, x, cos), binary(ScalarOp::kMultiply, quarter, sin));
  }
  ValueId attend(ValueId q, ValueId k, ValueId v, std::optional<ValueId> bias = {}) {
    const ValueId scores = b.matmul(q, b.transpose(k, {0, 1, 3, 2}));
    return b.matmul(b.softmax(bias ? binary(ScalarOp::kAdd, scores, *bias) : scores, 3), v);
  }

  /// The primitives of the kernels, once the results are seen to be the same.
  std::string kernels(ValueId output, double tolerance = 1e-5, Precision precision = Precision::kTf32) {
    b.output("y", output);
    const Graph before = graph;
    scale_integer_products(graph);
    optimize(graph);
    optimize_for_gpu(graph, precision);
    expect_equivalent(graph, before, 1, tolerance);
    expect_mutants_keep_their_results(before);
    apply_precision(graph, precision);
    return join(make_schedule(graph, target_for("sm_86", KernelSet::kBest)).groups, " ",
                [](const Group& group) { return describe(group).primitive; });
  }
};

TEST_F(Rewritten, AGateOfTwoProductsIsOneKernel) {
  const ValueId x = b.input("x", kF32, {2, b.symbol("tokens", 1, 5, 40), 16});
  EXPECT_EQ(kernels(binary(ScalarOp::kMultiply, silu(linear(x, 24)), linear(x, 24))), "matmul");
}

TEST_F(Rewritten, AGateOfAlternateColumnsIsOneKernel) {
  const ValueId both = linear(b.input("x", kF32, {5, 16}), 48);
  EXPECT_EQ(kernels(binary(ScalarOp::kSubtract, b.slice(both, 1, 1, 24, 2), silu(b.slice(both, 1, 0, 24, 2)))),
            "matmul");
}

TEST_F(Rewritten, AHalfThatIsAlsoNeededIsStored) {
  const ValueId both = linear(b.input("x", kF32, {5, 16}), 48), gate = b.slice(both, 1, 0, 24);
  b.output("gate", gate);
  EXPECT_EQ(kernels(binary(ScalarOp::kMultiply, silu(gate), b.slice(both, 1, 24, 24))), "matmul map copy");
}

TEST_F(Rewritten, RotatedHalvesJoinTheirProjection) {
  const Dim tokens = b.symbol("tokens", 1, 9, 40);
  const ValueId cos = constant({1, 1, 1, 16}), sin = constant({16}), x = b.input("x", kF32, {2, tokens, 16});
  const auto head = [&] { return by_head(linear(x, 32), 16); };
  const ValueId q = turned(head(), cos, sin), k = turned(head(), cos, sin);
  EXPECT_EQ(kernels(attend(q, k, head())), "matmul attention");
}

TEST_F(Rewritten, RotatedPairsPassOverAClassToken) {
  const ValueId all = by_head(linear(b.input("x", kF32, {2, 10, 16}), 96), 16), cos = constant({9, 16}),
                sin = constant({9, 16});
  const auto head = [&](int part) {
    const ValueId x = b.slice(all, 1, 2 * part, 2);
    return part == 2 ? x : b.concat({b.slice(x, 2, 0, 1), turned(b.slice(x, 2, 1, 9), cos, sin, true)}, 2);
  };
  EXPECT_EQ(kernels(attend(head(0), head(1), head(2))), "matmul attention");
}

TEST_F(Rewritten, APartOfEachHeadIsRotated) {
  const ValueId cos = b.input("cos", kF32, {2, 1, 10, 8}), sin = b.input("sin", kF32, {2, 1, 10, 8});
  const ValueId all = by_head(linear(b.input("x", kF32, {2, 10, 16}), 96), 48);
  const auto head = [&](int part) {
    const ValueId x = b.slice(all, 3, 16 * part, 16);
    return part == 2 ? x : b.concat({turned(b.slice(x, 3, 0, 8), cos, sin), b.slice(x, 3, 8, 8)}, 3);
  };
  EXPECT_EQ(kernels(attend(head(0), head(1), head(2))), "map map map map matmul attention");
}

TEST_F(Rewritten, WhatIsAlsoReadUnrotatedStays) {
  const ValueId x = by_head(linear(b.input("x", kF32, {2, 10, 16}), 32), 16);
  EXPECT_EQ(kernels(attend(turned(x, constant({10, 16}), constant({10, 16})), x, x)), "matmul map attention");
}

TEST_F(Rewritten, AStepOfDecodingReadsItsCacheWhereItLies) {
  const Dim past = b.symbol("past", 0, 7, 40);
  const auto cached = [&](const std::string& name) {
    return b.concat({b.input("past_" + name, kF32, {1, 2, past, 16}), b.input(name, kF32, {1, 2, 1, 16})}, 2);
  };
  EXPECT_EQ(kernels(attend(b.input("q", kF32, {1, 2, 1, 16}), cached("k"), cached("v")), 1e-5, Precision::kFp32),
            "attention");
}

TEST_F(Rewritten, AGatheredBiasIsOneMap) {
  const ValueId x = b.input("x", kF32, {2, 3, 9, 8}), table = b.input("table", kF32, {6, 9, 20});
  const ValueId places = b.broadcast_to(b.constant(random_tensor(DType::kI64, {1, 9, 9}, 3, 0, 19)), {6, 9, 9});
  const ValueId bias = binary(ScalarOp::kAdd, b.take_along(table, places, 2),
                              b.transpose(b.take_along(unary(ScalarOp::kNegate, table), places, 2), {0, 2, 1}));
  EXPECT_EQ(kernels(attend(x, x, x, b.reshape(bias, {2, 3, 9, 9}))), "map map attention");
}

TEST_F(Rewritten, TheTurnedFormIsAttention) {
  const ValueId x = b.input("x", kF32, {2, 2, 12, 9});
  const ValueId weights = b.softmax(b.matmul(b.transpose(x, {0, 1, 3, 2}), x), 3);
  EXPECT_EQ(kernels(b.matmul(x, b.transpose(weights, {0, 1, 3, 2}))), "copy attention");
}

TEST_F(Rewritten, AttentionIsSplitAgainWithoutTf32) {
  const ValueId q = b.input("q", kF32, {2, 4, 9, 8}), k = b.input("k", kF32, {2, 2, 7, 8});
  const ValueId mask = b.elementwise({b.input("m", kF32, {2, 1, 9, 1})}, [](Operands m) {
    return select(m[0] < m[0].like(0), m[0].like(-HUGE_VAL), m[0]);
  });
  const ValueId y = b.attention(q, k, k, mask, {0.5, Multiply::kTf32, true});
  EXPECT_EQ(after(split_tf32_attention, y).find("attention"), std::string::npos);
}

TEST_F(Rewritten, IntegerProductsAreExactOnTheTensorCores) {
  const ValueId x = b.input("x", DType::kU8, {2, 16, 7, 6}), zero = b.input("zero", DType::kU8, {1, 1, 1, 1});
  const auto centred = [&](DType dtype) {
    return b.elementwise({x, zero}, [&](Operands e) { return cast(e[0], dtype) - cast(e[1], dtype); });
  };
  const auto weights = [&](std::vector<int64_t> shape, DType dtype, int least) {
    return b.constant(convert(random_tensor(DType::kI32, std::move(shape), 1, least, least + 255), dtype));
  };
  const Window window(2, {3, 1, 1, 1, 1});
  b.output("conv",
           b.cast(b.conv(centred(DType::kF64), weights({5, 16, 3, 3}, DType::kF64, -100), {}, {window}), DType::kI32));
  kernels(b.matmul(centred(DType::kI32), weights({6, 9}, DType::kI32, -128)), 0);
  for (const Node& node : graph.nodes) EXPECT_EQ(node.is_scaled_product(), node.as<Conv>() || node.as<MatMul>());
}

TEST_F(Rewritten, IntegerSumsThatFloatsCannotHoldStayIntegers) {
  const ValueId x = b.cast(b.input("x", DType::kU8, {2, 4096}), DType::kI32);
  kernels(b.matmul(x, b.constant(random_tensor(DType::kI32, {4096, 3}, 1, 100, 127))), 0);
  EXPECT_TRUE(std::ranges::none_of(graph.nodes, &Node::is_scaled_product));
}

TEST_F(Rewritten, AnUpsampledImageIsNeverStored) {
  const ValueId x = b.input("x", kF32, {1, 128, 41, 43});
  const Expr two = Expr::integer(2);
  const ValueId large =
      b.add(Map{Expr::fetch(0, kF32, {Expr::index(0), Expr::index(1), Expr::index(2) / two, Expr::index(3) / two})},
            {x}, kF32, {1, 128, 82, 86});
  const ValueId y = b.conv(large, constant({128, 128, 3, 3}), constant({128}), {Window(2, {3, 1, 1, 1, 1})});
  EXPECT_EQ(kernels(silu(y)), "copy conv conv conv conv");
}

}  // namespace
}  // namespace tenon::testing
