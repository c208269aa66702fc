#include "passes/islands.h"

#include "ir/float32_cast.h"
#include "passes/fixture.h"

namespace tenon::testing {
namespace {

using Names = std::set<std::string>;

class Float32Islands : public Passes {
 protected:
  Builder& as(const std::string& name) {
    b.set_origins({name});
    return b;
  }
  ValueId to_float(ValueId value) { return cast_to_float32(as(format("cast {}", graph.nodes.size())), value); }
  ValueId layer(const std::string& name, ValueId value) { return as(name).matmul(value, constant({16, 16})); }
  Names products() const { return find_islands(graph).products; }

  ValueId x = b.input("x", kF32, {16, 16});
};

TEST_F(Float32Islands, AProductOfTwoCastsStaysExactAndWide) {
  const ValueId q = to_float(layer("q", x)), k = to_float(layer("k", x));
  const ValueId kv = as("kv").matmul(k, k), out = as("out").matmul(q, kv);
  const ValueId after = layer("after", to_float(as("norm").softmax(out, 0)));
  b.output("y", layer("last", after));
  EXPECT_EQ(products(), (Names{"kv", "out"}));

  const Precisions precisions(graph, Precision::kFp16, {});
  optimize(graph);
  apply_precision(graph, precisions);
  EXPECT_EQ(names_of_nodes(graph), "matmul matmul matmul matmul softmax matmul matmul");
  for (const Node& node : graph.nodes) {
    if (!node.as<MatMul>()) continue;
    const bool is_inside = node.output() == kv || node.output() == out;
    EXPECT_EQ(node.as<MatMul>()->multiply, is_inside ? Multiply::kExact : Multiply::kF16) << node.origins[0];
  }
  EXPECT_EQ((std::vector{graph[kv].dtype, graph[out].dtype, graph[after].dtype}), (std::vector{kF32, kF32, kF16}));
}

TEST_F(Float32Islands, WeightsCountOnlyBetweenTwoCasts) {
  const ValueId closed = to_float(layer("two", layer("one", to_float(layer("before", x)))));
  b.output("y", layer("unclosed", to_float(layer("between", closed))));
  EXPECT_EQ(products(), (Names{"one", "two"}));
}

TEST_F(Float32Islands, ACastOfTheInputStartsNoneWithWeights) {
  b.output("y", to_float(layer("stem", to_float(with(ScalarOp::kMultiply, x, 2)))));
  EXPECT_EQ(products(), Names{});
}

TEST_F(Float32Islands, CastsOfAMaskAroundANormAndAfterASoftmaxHoldNoProduct) {
  const ValueId mask = to_float(b.input("mask", kF32, {1, 16}));
  const ValueId stem = to_float(layer("stem", x)), normed = to_float(as("norm").norm(stem, {.axes = {1}}));
  const ValueId q = layer("q", normed), k = layer("k", normed), v = layer("v", normed);
  const ValueId scores = binary(ScalarOp::kAdd, as("scores").matmul(q, k), mask);
  const ValueId weights = to_float(to_float(as("softmax").softmax(scores, 1)));
  b.output("y", to_float(layer("out", as("mix").matmul(weights, v))));
  EXPECT_EQ(products(), Names{});
}

TEST_F(Float32Islands, AWholeNetworkBetweenTwoCastsIsNoneUnlessTheTypesSaySo) {
  const auto deep = [&](const std::string& name, ValueId value) {
    for (int i = 0; i < 12; ++i) value = layer(name, value);
    return value;
  };
  b.output("y", to_float(deep("plain", to_float(layer("stem", x)))));
  const ValueId half = as("half").softmax(b.input("h", kF16, {16, 16}), 0), wide = deep("wide", to_float(half));
  b.output("z", as("back").cast(wide, kF16));
  EXPECT_EQ(products(), Names{"wide"});
}

}  // namespace
}  // namespace tenon::testing
