#include <cmath>

#include "ir/builder.h"
#include "support/errors.h"

namespace tenon::testing {
namespace {

constexpr DType kF32 = DType::kF32, kF16 = DType::kF16;

std::string refusal(const std::function<void()>& action) { return error_of(ErrorCode::kInvalidArgument, action); }

TEST(Exprs, AreTyped) {
  const Expr half = Expr::input(0, kF16), count = Expr::input(1, DType::kI32);
  EXPECT_EQ(half.type(), kF32);
  EXPECT_EQ((count < count).type(), DType::kBool);
  EXPECT_EQ(to_string(cast(half, kF32)), "in0");
  EXPECT_EQ(to_string(cast(cast(count, kF16), kF16)), "float16(in1)");
  EXPECT_THAT(refusal([&] { half + count; }), HasSubstr("float32 and int32"));
  EXPECT_THAT(refusal([&] { apply(ScalarOp::kExp, count); }), HasSubstr("exp does not take int32"));
  refusal([&] { apply(ScalarOp::kAdd, half); });
  refusal([&] { select(count, half, half); });
  refusal([&] { Expr::fetch(0, kF32, {count}); });
}

TEST(Exprs, HoldConstantsInTheirType) {
  EXPECT_EQ(Expr::constant(kF16, 0.1)->real, 0.1F);
  EXPECT_EQ(Expr::integer(257, DType::kU8)->integer, 1);
  EXPECT_EQ(Expr::integer((1LL << 60) + 1)->integer, (1LL << 60) + 1);
  EXPECT_EQ(Expr::size(5)->kind, Expr::Kind::kConstant);
}

TEST(Exprs, MergeEqualPartsOnly) {
  const auto x = [] { return Expr::input(0, kF32); };
  EXPECT_EQ(to_tape((x() + x().like(NAN)) * (x() + x().like(NAN))).size(), 4);
  EXPECT_EQ(to_tape(x().like(0.0) + x().like(-0.0)).size(), 3);
  const Dim n(Symbol{0, "n", 1, 2, 3});
  EXPECT_EQ(to_tape(Expr::size(n) + Expr::size(n + 1) * Expr::size(n)).size(), 4);
}

TEST(Exprs, StayLinearWhenShared) {
  Expr doubled = Expr::input(0, kF32);
  for (int i = 0; i < 200; ++i) doubled = doubled + doubled;
  int seen = 0;
  const Expr moved = rewrite(doubled, [&](const Expr& part) {
    ++seen;
    return part->kind == Expr::Kind::kInput ? Expr::input(1, kF32) : part;
  });
  EXPECT_EQ(seen, 201);
  EXPECT_THAT(to_string(moved), ::testing::StartsWith("t0 = add(in1, in1); t1 = add(t0, t0);"));
  EXPECT_LT(to_string(moved).size(), 6000);
}

TEST(Exprs, HaveABoundedDepth) {
  error_of(ErrorCode::kUnsupported, [] {
    for (Expr x = Expr::input(0, kF32);;) x = -x;
  });
}

class Graphs : public ::testing::Test {
 protected:
  ValueId input(Shape shape, DType dtype = kF32) {
    return b.input("x" + std::to_string(graph.inputs.size()), dtype, std::move(shape));
  }
  std::string shape_of(ValueId id) { return to_string(graph[id].shape); }
  std::string fault() {
    return error_of(ErrorCode::kInternal, [&] { verify(graph); });
  }

  Graph graph;
  Builder b{graph};
  const Dim n = b.symbol("n", 1, 2, 8);
  const ValueId x = input({n, 4, 9, 10});
};

TEST_F(Graphs, GetTheirShapesFromTheBuilder) {
  EXPECT_EQ(shape_of(b.conv(x, input({6, 2, 3, 2}), input({6}), {{{3, 2, 1, 1, 1}, {2, 1, 3}}, 2})), "[n, 6, 5, 7]");
  EXPECT_EQ(shape_of(b.pool(x, {Reduction::kMax, {{2, 2}, {13, 1}}})), "[n, 4, 4, 0]");
  EXPECT_EQ(shape_of(b.matmul(x, input({10}))), "[n, 4, 9]");
  EXPECT_EQ(shape_of(b.matmul(input({9}), x)), "[n, 4, 10]");
  EXPECT_EQ(shape_of(b.matmul(input({3}), input({3}))), "[]");
  EXPECT_EQ(shape_of(b.matmul(input({4, 2, 9}), x)), "[n, 4, 2, 10]");
  EXPECT_EQ(shape_of(b.concat({x, x}, 0)), "[2*n, 4, 9, 10]");
  EXPECT_EQ(shape_of(b.reduce(x, Reduction::kSum, {3, 0})), "[1, 4, 9, 1]");
  EXPECT_EQ(shape_of(b.transpose(x, {2, 0, 3, 1})), "[9, n, 10, 4]");
  EXPECT_EQ(shape_of(b.broadcast_to(input({10}), graph[x].shape)), "[n, 4, 9, 10]");
  const ValueId sum = b.elementwise({input({9, 1}, kF16), x}, [](auto a) { return a[0] + a[1]; });
  EXPECT_EQ(shape_of(sum), "[n, 4, 9, 10]");
  EXPECT_EQ(graph[sum].dtype, kF16);
  verify(graph);
}

TEST_F(Graphs, GetNoNodeThatChangesNothing) {
  for (const ValueId same : {b.reshape(x, graph[x].shape), b.transpose(x, {0, 1, 2, 3}), b.slice(x, 0, 0, n),
                             b.concat({x}, 1), b.cast(x, kF32), b.broadcast_to(x, graph[x].shape)})
    EXPECT_EQ(same, x);
}

TEST_F(Graphs, RefuseOperandsThatDoNotFit) {
  EXPECT_EQ(refusal([&] { b.reshape(x, {720}); }),
            "reshape needs the same number of elements on both sides, but has (float32[n, 4, 9, 10]) -> float32[720]");
  EXPECT_THAT(refusal([&] { broadcast_shapes({n}, {2}); }), HasSubstr("fixed shapes"));
  EXPECT_THAT(refusal([&] { b.slice(x, 0, 1, 1); }), HasSubstr("elements 1 to 1 on axis 0"));
  EXPECT_THAT(refusal([&] { b.conv(x, input({6, 3, 1, 1}), {}, {{{}, {}}}); }), HasSubstr("3 input channels"));
  refusal([&] { b.conv(x, input({6, 4, 1, 1}), input({5}), {{{}, {}}}); });
  refusal([&] { b.conv(x, input({6, 4, 1, 1}), {}, {{{}, {}}, 0}); });
  refusal([&] { b.conv(x, input({6, 4, 3, 1}), {}, {{{}, {}}}); });
  refusal([&] { b.conv(x, input({}), {}, {{{}, {}}}); });
  refusal([&] { b.pool(x, {Reduction::kMax, {{1, 0}, {}}}); });
  refusal([&] { b.pool(x, {Reduction::kMax, {{}}}); });
  refusal([&] { b.reshape(x, {n, -4, -90}); });
  refusal([&] { b.reshape(input({1}), Shape(kMaxRank + 1, 1)); });
  refusal([&] { b.transpose(x, {0, 1, 1, 3}); });
  refusal([&] { b.transpose(x, {0, 1}); });
  refusal([&] { b.slice(x, 1, 1, 3, -1); });
  refusal([&] { b.concat({x, input({n, 4, 9, 11})}, 1); });
  refusal([&] { b.concat({x, b.cast(x, kF16)}, 1); });
  refusal([&] { b.reduce(x, Reduction::kSum, {1, 1}); });
  refusal([&] { b.reduce(input({2}, DType::kBool), Reduction::kSum, {0}); });
  refusal([&] { b.matmul(x, x); });
  refusal([&] { b.matmul(x, input({10, 2}, DType::kF64)); });
  refusal([&] { b.softmax(x, 4); });
  refusal([&] { b.add(Map{Expr::input(1, kF32)}, {x}, kF32, graph[x].shape); });
  refusal([&] { b.add(Map{Expr::fetch(0, kF32, {})}, {x}, kF32, {1}); });
  refusal([&] { b.add(Map{Expr::index(1)}, {}, DType::kI64, {1}); });
  refusal([&] { b.input("sum", kF32, {n + 1}); });
  refusal([&] { b.symbol("m", 2, 1, 3); });
}

TEST_F(Graphs, AreVerified) {
  b.output("y", b.softmax(b.softmax(x, 0), 1));
  const Graph valid = graph;
  std::swap(graph.nodes[0], graph.nodes[1]);
  EXPECT_THAT(fault(), HasSubstr("read before it is defined"));
  graph = valid;
  graph.nodes.push_back(graph.nodes[0]);
  EXPECT_THAT(fault(), HasSubstr("defined twice"));
  graph = valid;
  graph.nodes.pop_back();
  EXPECT_THAT(fault(), HasSubstr("'y' is never defined"));
  graph = valid;
  graph.nodes[1].op = Softmax{7};
  EXPECT_THAT(fault(), HasSubstr("node 1"));
  graph = valid;
  b.add(Map{Expr::index(0)}, {}, DType::kI64, {b.symbol("loose", 1, 1, 2)});
  EXPECT_THAT(fault(), HasSubstr("stands in no input's shape"));
}

TEST_F(Graphs, KnowTheirUses) {
  const ValueId square = b.elementwise({x, x}, [](auto a) { return a[0] * a[1]; });
  b.output("square", square);
  b.softmax(square, 0);
  const Uses uses(graph);
  EXPECT_EQ(uses.sole_consumer(x), 0);
  EXPECT_FALSE(uses.sole_consumer(square));
  EXPECT_EQ(uses.producer, (std::vector{-1, 0, 1}));
}

TEST_F(Graphs, Print) {
  b.set_origins({"dense\n"});
  b.output("y", b.matmul(x, b.constant(Tensor(kF16, {1, 1, 10, 2}))));
  EXPECT_EQ(to_string(graph),
            "symbol 'n' = 1..2..8\n"
            "%0: float32[n, 4, 9, 10] = input 'x0'\n"
            "%2: float32[n, 4, 9, 2] = matmul(%0, const %1: float16[1, 1, 10, 2]) multiply=exact  # dense\\x0a\n"
            "output 'y' = %2\n");
}

}  // namespace
}  // namespace tenon::testing
