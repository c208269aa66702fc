// The kernels of whole transformers, written as exporters write them.
#include <gtest/gtest.h>

#include <ctime>

#include "compiler/schedule.h"
#include "ir/builder.h"
#include "passes/passes.h"

namespace tenon::testing {
namespace {

using enum ScalarOp;
using Operands = std::span<const Expr>;

class Transformer {
 public:
  /// Norms come first, one product makes q, k and v, and the scale is on q.
  Graph vision(int layers, bool dynamic) && {
    batch_ = dynamic ? b_.symbol("batch", 1, 8, 64) : Dim(1);
    const ValueId image = b_.input("image", DType::kF32, {batch_, 3, 64, 64});
    ValueId x = b_.conv(image, weights({kWidth, 3, 16, 16}), weights({kWidth}), {Window(2, {16, 16})});
    x = b_.transpose(b_.reshape(x, {batch_, kWidth, 16}), {0, 2, 1});
    x = b_.concat({b_.broadcast_to(weights({1, 1, kWidth}), {batch_, 1, kWidth}), x}, 1);
    length_ = 17;
    x = binary(kAdd, x, weights({17, kWidth}));
    for (int layer = 0; layer < layers; ++layer) {
      const ValueId packed = b_.reshape(linear(norm(x), 3 * kWidth), {batch_, length_, 3, kHeads, kHeadSize});
      const ValueId parts = b_.transpose(packed, {2, 0, 3, 1, 4});
      const auto part = [&](int i) {
        return b_.reshape(b_.slice(parts, 0, i, 1), {batch_, kHeads, length_, kHeadSize});
      };
      x = binary(kAdd, x,
                 attend(b_.matmul(with(kMultiply, part(0), 0.25), b_.transpose(part(1), {0, 1, 3, 2})), part(2)));
      x = binary(kAdd, x, perceptron(norm(x)));
    }
    b_.output("y", norm(x));
    return std::move(graph_);
  }

  /// Norms come last, q, k and v are apart, and each layer builds the mask anew.
  Graph text(int layers) && {
    batch_ = b_.symbol("batch", 1, 8, 64), length_ = b_.symbol("length", 1, 128, 512);
    ValueId x = norm(b_.input("x", DType::kF32, {batch_, length_, kWidth}));
    const ValueId keep = b_.input("keep", DType::kI64, {batch_, length_});
    for (int layer = 0; layer < layers; ++layer) {
      const auto heads = [&](std::vector<int> perm) {
        return b_.transpose(b_.reshape(linear(x, kWidth), {batch_, length_, kHeads, kHeadSize}), std::move(perm));
      };
      const ValueId rows = b_.broadcast_to(b_.reshape(keep, {batch_, 1, 1, length_}), {batch_, 1, length_, length_});
      const ValueId mask = with(kMultiply, with(kSubtract, b_.cast(rows, DType::kF32), 1), 3e38);
      const ValueId scores = with(kDivide, b_.matmul(heads({0, 2, 1, 3}), heads({0, 2, 3, 1})), 4);
      x = norm(binary(kAdd, x, attend(binary(kAdd, scores, mask), heads({0, 2, 1, 3}))));
      x = norm(binary(kAdd, x, perceptron(x)));
    }
    b_.output("y", x);
    return std::move(graph_);
  }

 private:
  static constexpr int64_t kHeads = 2, kHeadSize = 16, kWidth = kHeads * kHeadSize;

  ValueId weights(std::vector<int64_t> shape) {
    return b_.constant(random_tensor(DType::kF32, std::move(shape), graph_.values.size()));
  }
  ValueId binary(ScalarOp op, ValueId x, ValueId y) {
    return b_.elementwise({x, y}, [&](Operands a) { return apply(op, a[0], a[1]); });
  }
  ValueId unary(ScalarOp op, ValueId x) {
    return b_.elementwise({x}, [&](Operands a) { return apply(op, a[0]); });
  }
  ValueId with(ScalarOp op, ValueId x, double number) {
    return binary(op, x, b_.constant(tensor_from_doubles(DType::kF32, {}, {&number, 1})));
  }
  /// On rows, as Gemm needs them.
  ValueId linear(ValueId x, int64_t columns) {
    const int64_t depth = graph_[x].shape.back().constant();
    const ValueId y = b_.matmul(b_.reshape(x, {batch_ * length_, depth}), weights({depth, columns}));
    return b_.reshape(binary(kAdd, y, weights({columns})), {batch_, length_, columns});
  }
  ValueId norm(ValueId x) {
    const ValueId d = binary(kSubtract, x, b_.reduce(x, Reduction::kMean, {2}));
    const ValueId root = unary(kSqrt, with(kAdd, b_.reduce(with(kPower, d, 2), Reduction::kMean, {2}), 1e-12));
    return binary(kAdd, binary(kMultiply, binary(kDivide, d, root), weights({kWidth})), weights({kWidth}));
  }
  ValueId attend(ValueId scores, ValueId v) {
    const ValueId heads = b_.transpose(b_.matmul(b_.softmax(scores, 3), v), {0, 2, 1, 3});
    return linear(b_.reshape(heads, {batch_, length_, kWidth}), kWidth);
  }
  ValueId perceptron(ValueId x) {
    x = linear(x, 2 * kWidth);
    return linear(with(kMultiply, binary(kMultiply, x, with(kAdd, unary(kErf, with(kDivide, x, 1.414)), 1)), 0.5),
                  kWidth);
  }

  Graph graph_;
  Builder b_{graph_};
  Dim batch_, length_;
};

void prepare(Graph& graph) {
  optimize(graph);
  optimize_for_gpu(graph, Precision::kFp16);
  apply_precision(graph, Precision::kFp16);
}

std::string kernels_of(Graph graph) {
  prepare(graph);
  verify(graph);
  const Schedule schedule = make_schedule(graph, target_for("sm_90a", KernelSet::kBest));
  return join(schedule.groups, " ", [](const Group& lone) { return name_of(lone.tasks[0].op); });
}

TEST(Transformers, AVisionLayerIsSevenKernels) {
  const std::string layer = "norm matmul attention matmul norm matmul matmul ";
  for (const bool dynamic : {false, true})
    EXPECT_EQ(kernels_of(Transformer().vision(2, dynamic)), format("map matmul map map {0}{0}norm", layer));
}

TEST(Transformers, ATextLayerIsSevenKernelsAndAllShareOneMask) {
  const std::string rest = " attention matmul norm matmul matmul norm";
  EXPECT_EQ(kernels_of(Transformer().text(2)), "norm matmul map" + rest + " matmul" + rest);
}

TEST(Transformers, ThePassesTakeLinearTime) {
  const auto seconds_per_node = [](int layers, size_t least_nodes) {
    Graph graph = Transformer().text(layers);
    const size_t nodes = graph.nodes.size();
    EXPECT_GE(nodes, least_nodes);
    const std::clock_t start = std::clock();
    prepare(graph);
    return static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC / static_cast<double>(nodes);
  };
  // Quadratic growth would make this 10 times.
  EXPECT_LT(seconds_per_node(130, 10000), 3 * seconds_per_node(13, 1000));
}

}  // namespace
}  // namespace tenon::testing
