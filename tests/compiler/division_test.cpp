#include "compiler/division.h"

#include <random>

#include "cpu/cpu.h"
#include "ir/builder.h"
#include "ir/host_steps.h"
#include "passes/passes.h"
#include "support/errors.h"

namespace tenon::testing {
namespace {

/// a = x * x; y = x; 1..9 times: y = y @ w + a. Gives y, and every y stacked.
Graph loop_graph() {
  Graph graph;
  Builder b(graph);
  const ValueId x = b.input("x", DType::kF32, {2, 3}), w = b.constant(random_tensor(DType::kF32, {3, 3}, 1));
  const ValueId given = b.input("count", DType::kI64, {});
  const Dim limit = b.symbol("limit", 1, 2, 9), iteration = b.symbol("i", 0, 0, 8), count = b.symbol("count", 0, 2, 9);
  b.add(Measure{*limit.symbol()}, {given}, DType::kI64, {});
  const ValueId a = b.elementwise({x}, [](auto v) { return v[0] * v[0]; }), weights = b.transpose(w, {1, 0});

  const ValueId carried = graph.add_value(DType::kF32, {2, 3});
  const ValueId next = b.elementwise({b.matmul(carried, weights), a}, [](auto v) { return v[0] + v[1]; });
  Extract body = extract(graph, std::span(graph.nodes).last(2), {&carried, 1}, std::vector{next, next});
  graph.nodes.erase(graph.nodes.end() - 2, graph.nodes.end());
  body.inputs[0] = x;
  const std::vector<ValueId> outputs = {graph.add_value(DType::kF32, {2, 3}),
                                        graph.add_value(DType::kF32, {count, 2, 3})};
  graph.nodes.push_back({Loop{std::make_shared<Graph>(body.graph), 1, limit, 1, *iteration.symbol(), *count.symbol()},
                         body.inputs, outputs});
  b.output("y", outputs[0]);
  b.output("all", outputs[1]);
  return graph;
}

TensorMap inputs_with(int64_t count) {
  return {{"x", random_tensor(DType::kF32, {2, 3}, 2)}, {"count", tensor_from_integers(DType::kI64, {}, {&count, 1})}};
}

TEST(HostSteps, PassesReachIntoBodies) {
  Graph graph = loop_graph();
  verify(graph);
  const TensorMap expected = cpu::run(graph, inputs_with(4));
  EXPECT_EQ(expected.at("all").shape(), (std::vector<int64_t>{4, 2, 3}));
  optimize(graph);
  verify(graph);
  EXPECT_LT(relative_error(cpu::run(graph, inputs_with(4)).at("all"), expected.at("all")), 1e-6);
  apply_precision(graph, Precision::kFp16);
  verify(graph);
  const Graph& body = *graph.nodes.back().as<Loop>()->body;
  // From the second turn on, its operand holds a square from outside the loop.
  EXPECT_EQ(body.nodes[0].as<MatMul>()->multiply, Multiply::kTf32);
  EXPECT_TRUE(body[body.nodes[0].inputs[1]].constant) << to_string(graph);
  EXPECT_THAT(error_of(ErrorCode::kInvalidArgument, [&] { cpu::run(graph, inputs_with(10)); }),
              HasSubstr("'limit' reaches 10"));
}

TEST(HostSteps, TheVerifierChecksSymbolsAndBodies) {
  const auto fault = [](auto change) {
    Graph graph = loop_graph();
    change(graph, *graph.nodes.back().as<Loop>());
    return error_of(ErrorCode::kInternal, [&] { verify(graph); });
  };
  EXPECT_THAT(fault([](Graph& graph, Loop&) { graph.nodes.erase(graph.nodes.begin()); }),
              HasSubstr("has not been set"));
  EXPECT_THAT(fault([](Graph& graph, Loop& loop) { graph.nodes[0].op = Measure{loop.count}, loop.limit = 3; }),
              HasSubstr("set twice"));
  EXPECT_THAT(fault([](Graph& graph, Loop&) { graph.nodes.back().inputs.pop_back(); }),
              HasSubstr("inputs that its bodies take"));
  EXPECT_THAT(fault([](Graph& graph, Loop&) { graph[graph.outputs[1].value].shape[0] = 4; }),
              HasSubstr("a row for each"));
  const auto break_body = [](Graph&, Loop& loop) {
    Graph body = *loop.body;
    std::swap(body.nodes[0], body.nodes[1]);
    loop.body = std::make_shared<Graph>(body);
  };
  EXPECT_THAT(fault(break_body), HasSubstr("read before it is defined"));
}

TEST(Division, WhatALoopReadsOutlastsIt) {
  const Division division = divide_at_host_steps(loop_graph());
  ASSERT_EQ(division.parts.size(), 3);
  const auto repeat =
      std::ranges::find_if(division.script, [](const HostStep& step) { return std::holds_alternative<Repeat>(step); });
  const Division::Part& body = division.parts[1];
  ASSERT_EQ(body.inputs.size(), 3);
  for (const auto* addresses : {&body.inputs, &body.outputs})
    for (const Address& address : *addresses) {
      EXPECT_LT(division.slots.at(address.port).first, std::get<Repeat>(*repeat).target);
      EXPECT_GE(division.slots.at(address.port).last, repeat - division.script.begin());
    }
  for (int64_t i = 0; i < 8; ++i) {
    const std::vector<int64_t> now = {9, i}, next = {9, i + 1};
    EXPECT_NE(body.inputs[0].offset_bytes.evaluate(now), body.outputs[0].offset_bytes.evaluate(now));
    EXPECT_EQ(body.inputs[0].offset_bytes.evaluate(next), body.outputs[0].offset_bytes.evaluate(now));
    EXPECT_EQ(body.outputs[1].offset_bytes.evaluate(now), 32 * i);
  }
}

TEST(Division, SlotsInUseTogetherNeverOverlap) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 50; ++trial) {
    std::vector<Slot> slots(40);
    int64_t total = 0, end = 0;
    for (Slot& slot : slots) {
      slot = {static_cast<int64_t>(random() % 9) * kBufferAlignment, static_cast<int>(random() % 30)};
      slot.last = slot.first + static_cast<int>(random() % 6);
      total += slot.bytes;
    }
    const std::vector<int64_t> starts = place_slots(slots);
    for (size_t a = 0; a < slots.size(); ++a) {
      end = std::max(end, starts[a] + slots[a].bytes);
      for (size_t b = 0; b < a; ++b)
        ASSERT_TRUE(slots[a].last < slots[b].first || slots[b].last < slots[a].first ||
                    std::max(starts[a], starts[b]) >= std::min(starts[a] + slots[a].bytes, starts[b] + slots[b].bytes));
    }
    EXPECT_LT(end, total);
  }
}

}  // namespace
}  // namespace tenon::testing
