#include "passes/fixture.h"
#include "passes/gpu_passes.h"

namespace tenon::testing {
namespace {

class UnreadRows : public Passes {
 protected:
  ValueId linear(ValueId x) { return b.matmul(x, constant({1, 8, 8})); }

  /// A transformer's layer, with a bias on its scores that follows the query's position.
  ValueId layer(ValueId x) {
    const Shape shape = graph[x].shape;
    const Dim& tokens = shape[1];
    const auto heads = [&] { return b.transpose(b.reshape(linear(x), {2, tokens, 2, 4}), {0, 2, 1, 3}); };
    const ValueId bias = b.add(Map{cast(Expr::index(2) * Expr::index(3), kF32) / Expr::constant(kF32, 64)}, {}, kF32,
                               {1, 1, tokens, tokens});
    const ValueId mixed = b.attention(heads(), heads(), heads(), bias, {0.5});
    const ValueId sum = binary(ScalarOp::kAdd, x, linear(b.reshape(b.transpose(mixed, {0, 2, 1, 3}), shape)));
    const ValueId hidden = linear(b.norm(sum, {{2}, 1e-5}));
    const Expr placed = Expr::input(0, kF32) + Expr::input(1, kF32) * cast(Expr::index(1), kF32);
    return b.add(Map{placed}, {sum, hidden}, kF32, shape);
  }

  /// The tokens that each product is left with.
  std::string rows_after(ValueId output) {
    after([](Graph& one) { skip_unread_rows(one); }, output);
    std::vector<int64_t> rows;
    for (const Node& node : graph.nodes)
      if (node.as<MatMul>() || node.as<Attention>()) rows.push_back(graph[node.output()].shape.end()[-2].typical());
    std::ranges::sort(rows);
    return join(rows, " ");
  }
};

TEST_F(UnreadRows, LeaveOnlyTheKeysAndValuesOfTheLastLayerWhole) {
  EXPECT_EQ(rows_after(b.slice(layer(b.input("x", kF32, {2, 12, 8})), 1, 3, 2)), "2 2 2 2 12 12");
}

TEST_F(UnreadRows, MayEndASequenceOfAnyLength) {
  const Dim tokens = b.symbol("tokens", 1, 9, 20);
  EXPECT_EQ(rows_after(b.slice(layer(b.input("x", kF32, {2, tokens, 8})), 1, tokens - 1, 1)), "1 1 1 1 9 9");
}

TEST_F(UnreadRows, AreNoneIfAnotherReaderTakesOthers) {
  const ValueId y = layer(b.input("x", kF32, {2, 12, 8}));
  EXPECT_EQ(rows_after(binary(ScalarOp::kAdd, b.slice(y, 1, 0, 1), b.slice(y, 1, 1, 1))), "12 12 12 12 12 12");
}

TEST_F(UnreadRows, AreNoneBeforeANormAlongThem) {
  EXPECT_EQ(rows_after(b.slice(b.norm(layer(b.input("x", kF32, {2, 12, 8})), {{1}, 1e-5}), 1, 0, 1)),
            "12 12 12 12 12 12");
}

}  // namespace
}  // namespace tenon::testing
