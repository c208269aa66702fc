#pragma once

#include <gtest/gtest.h>

#include "cpu/cpu.h"
#include "passes/mutants.h"
#include "passes/passes.h"
#include "passes/rewriter.h"
#include "support/random_graph.h"

namespace tenon::testing {

using Operands = std::span<const Expr>;
constexpr DType kF32 = DType::kF32, kF16 = DType::kF16;

/// A few roundings to the outputs' type, or to the narrowest inner one.
inline double tolerance_of(DType dtype) { return dtype == kF32 ? 2e-6 : dtype == kF16 ? 4e-3 : 3e-2; }

inline std::string names_of_nodes(const Graph& graph) {
  return join(graph.nodes, " ", [](const Node& node) { return name_of(node.op); });
}

inline std::string ports_of(const Graph& graph) {
  const Signature signature = signature_of(graph);
  const auto show = [](const Port& port) { return port.name + describe(port); };
  return join(signature.inputs, " ", show) + " -> " + join(signature.outputs, " ", show);
}

inline void expect_equivalent(const Graph& after, const Graph& before, uint64_t seed, double least_tolerance = 0) {
  verify(after);
  ASSERT_EQ(ports_of(after), ports_of(before));
  const TensorMap inputs = random_inputs(before, seed), actual = cpu::run(after, inputs);
  for (const auto& [name, expected] : cpu::run(before, inputs))
    ASSERT_LE(scaled_error(actual.at(name), expected), std::max(least_tolerance, tolerance_of(expected.dtype())))
        << "seed " << seed << "\n"
        << to_string(before) << "became\n"
        << to_string(after);
}

inline void prepare_for_fp16(Graph& graph) {
  optimize(graph);
  optimize_for_gpu(graph, Precision::kFp16);
}

/// The names of the nodes that are no views.
inline std::string names_of_kernels(const Graph& graph) {
  Graph kernels = graph;
  std::erase_if(kernels.nodes, is_view);
  return names_of_nodes(kernels);
}

class Passes : public ::testing::Test {
 protected:
  ValueId constant(std::vector<int64_t> shape, DType dtype = kF32) {
    return b.constant(random_tensor(dtype, std::move(shape), graph.values.size(), 0.25, 1));
  }
  ValueId unary(ScalarOp op, ValueId x) {
    return b.elementwise({x}, [&](Operands a) { return apply(op, a[0]); });
  }
  ValueId binary(ScalarOp op, ValueId x, ValueId y) {
    return b.elementwise({x, y}, [&](Operands a) { return apply(op, a[0], a[1]); });
  }
  ValueId conv(DType dtype = kF32) {
    const ValueId x = b.input("x", dtype, {2, 3, 6, 6});
    return b.conv(x, constant({4, 3, 3, 3}, dtype), std::nullopt, {{{3}, {3}}});
  }
  ValueId batch_norm(ValueId x) {
    const auto statistic = [&] { return constant({1, 4, 1, 1}, graph[x].dtype); };
    return b.elementwise({x, statistic(), statistic(), statistic(), statistic()},
                         [](Operands a) { return (a[0] - a[1]) / apply(ScalarOp::kSqrt, a[2]) * a[3] + a[4]; });
  }

  /// Pads the last axis by 1 and 2, and convolves. The fill is used from `end` on; the input has 6 elements.
  ValueId padded_conv(double fill, int64_t end = 6) {
    const ValueId x = b.input("x", kF32, {1, 3, 6});
    const Expr at = Expr::index(2) - Expr::integer(1),
               element = Expr::fetch(0, kF32, {Expr::index(0), Expr::index(1), at});
    const Expr inside = (Expr::integer(0) <= at) & (at < Expr::integer(end));
    const ValueId padded = b.add(Map{select(inside, element, element.like(fill))}, {x}, kF32, {1, 3, 9});
    return b.conv(padded, constant({4, 3, 3}), std::nullopt, {{{3, 2, 1, 1, 1}}});
  }

  /// The names of the nodes that remain, once the results are seen to be the same.
  std::string after(void (*pass)(Graph&), ValueId output) {
    b.output("y", output);
    const Graph before = graph;
    pass(graph);
    expect_equivalent(graph, before, 1);
    expect_mutants_keep_their_results(before);
    return names_of_nodes(graph);
  }

  std::string kernels_after(void (*pass)(Graph&), ValueId output) {
    after(pass, output);
    return names_of_kernels(graph);
  }

  ValueId with(ScalarOp op, ValueId x, double number) {
    return binary(op, x, b.constant(tensor_from_doubles(graph[x].dtype, {}, {&number, 1})));
  }
  template <class Primitive>
  const Node& first() const {
    return graph.nodes.at(std::ranges::find_if(graph.nodes, [](const Node& node) { return node.as<Primitive>(); }) -
                          graph.nodes.begin());
  }

  Graph graph;
  Builder b{graph};
};

}  // namespace tenon::testing
