#include "passes/first_rows.h"

#include "passes/fixture.h"

namespace tenon::testing {
namespace {

class FirstRows : public Passes {
 protected:
  /// The graph for two rows, once its results are seen to be those of the whole.
  Graph cut(ValueId y) {
    b.output("y", y);
    const Graph part = first_rows(graph, 2);
    verify(part);
    const TensorMap inputs = random_inputs(graph, 1);
    const Tensor rows = cpu::run(part, inputs).at("y"), whole = cpu::run(graph, inputs).at("y");
    EXPECT_EQ(rows.count() * 3, whole.count());
    EXPECT_LE(relative_error(rows, first_rows(whole, rows.shape())), 1e-6);
    return part;
  }

  ValueId x = b.input("x", kF32, {6, 5, 8});
};

TEST_F(FirstRows, TheBatchIsFollowedThroughMergedAndMovedAxes) {
  const ValueId tokens = b.concat({b.broadcast_to(constant({1, 1, 8}), {6, 1, 8}), x}, 1);
  const ValueId lines = b.matmul(b.reshape(b.transpose(tokens, {1, 0, 2}), {36, 8}), constant({8, 8}));
  const ValueId heads = b.transpose(b.reshape(lines, {6, 12, 4}), {1, 0, 2});
  const ValueId weights = b.softmax(b.matmul(heads, b.transpose(heads, {0, 2, 1})), 2);
  const Graph part = cut(binary(ScalarOp::kAdd, b.reshape(weights, {6, 72}), constant({6, 1})));
  EXPECT_EQ(part[lines].shape, (Shape{12, 8}));
  EXPECT_EQ(part[weights].shape, (Shape{4, 6, 6}));
}

TEST_F(FirstRows, WhatMixesRowsIsComputedWhole) {
  const ValueId before = unary(ScalarOp::kTanh, x), mixed = b.softmax(before, 0);
  const ValueId after = b.matmul(mixed, constant({8, 3}));
  const Graph part = cut(after);
  EXPECT_EQ(part[before].shape, (Shape{6, 5, 8}));
  EXPECT_EQ(part[after].shape, (Shape{2, 5, 3}));
}

TEST_F(FirstRows, AFetchFromAnotherRowSeesThatRow) {
  const Expr mirrored = Expr::fetch(0, kF32, {Expr::integer(5) - Expr::index(0), Expr::index(1), Expr::index(2)});
  cut(b.add(Map{mirrored}, {unary(ScalarOp::kTanh, x)}, kF32, {6, 5, 8}));
}

TEST(FirstRowsProperty, RandomGraphsKeepTheirResults) {
  int cut_outputs = 0;
  for (uint64_t seed = 0; seed < 300; ++seed) {
    const Graph graph = random_graph(seed), part = first_rows(graph, 1);
    verify(part);
    const TensorMap inputs = random_inputs(graph, seed), whole = cpu::run(graph, inputs);
    for (const auto& [name, rows] : cpu::run(part, inputs)) {
      cut_outputs += rows.shape() != whole.at(name).shape() ? 1 : 0;
      ASSERT_LE(scaled_error(rows, first_rows(whole.at(name), rows.shape())), tolerance_of(rows.dtype()))
          << "seed " << seed << "\n"
          << to_string(graph);
    }
  }
  EXPECT_GT(cut_outputs, 30);
}

}  // namespace
}  // namespace tenon::testing
