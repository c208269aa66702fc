#include "prune/solve.h"

#include <gmock/gmock.h>

#include <algorithm>

#include "base/tensor.h"
#include "cpu/cpu.h"
#include "edit/files.h"
#include "onnx/import.h"
#include "prune/moments.h"

namespace tenon::pruning {
namespace {

using Integers = std::vector<int64_t>;

Matrix random_matrix(int64_t rows, int64_t columns, uint64_t seed) {
  Matrix matrix(rows, columns);
  const Tensor values = random_tensor(DType::kF32, {rows, columns}, seed);
  std::ranges::copy(values.elements<float>(), matrix.values.begin());
  return matrix;
}

Moments moments_of(const Matrix& x, const Matrix& weights) {
  Matrix y(x.rows, weights.columns), data(x.rows, x.columns + weights.columns);
  add_product(x, weights, y);
  for (int64_t row = 0; row < x.rows; ++row) std::copy_n(y[row], y.columns, std::copy_n(x[row], x.columns, data[row]));
  Moments moments(x.columns, y.columns);
  moments.add(data, x.rows);
  return moments;
}

TEST(PruneMatrix, InvertsAcrossBlocks) {
  for (const int64_t size : {1, 7, 192, 193, 401}) {
    Matrix matrix(size, size), product(size, size);
    add_column_products(random_matrix(3 * size, size, size), 3 * size, matrix);
    for (int64_t i = 0; i < size; ++i)
      for (int64_t j = 0; j < i; ++j) matrix[i][j] = matrix[j][i];
    Matrix inverse = matrix;
    invert(inverse);
    add_product(matrix, inverse, product);
    for (int64_t i = 0; i < size; ++i) product[i][i] -= 1;
    EXPECT_LT(std::ranges::max(product.values), 1e-4) << size;
    EXPECT_GT(std::ranges::min(product.values), -1e-4) << size;
  }
}

TEST(PruneSolve, KeepsTheWeightsWhoseInputsAreLarge) {
  Matrix x = random_matrix(4000, 4, 1);
  for (int64_t row = 0; row < x.rows; ++row) x[row][0] *= 0.01F, x[row][2] *= 0.01F;
  Affine layer{{4, 1}};
  layer.weights.values = {2, 1, -3, -1};
  fit(layer, moments_of(x, layer.weights), Pattern::kTwoOfFour);
  EXPECT_THAT(layer.weights.values, ::testing::Pointwise(::testing::FloatNear(0.01F), std::vector<float>{0, 1, 0, -1}));
}

TEST(PruneSolve, MovesAWeightOntoAnInputThatRepeatsItsOwnAndAConstantIntoTheBias) {
  Matrix x = random_matrix(4000, 4, 1);
  for (int64_t row = 0; row < x.rows; ++row) x[row][1] = x[row][0], x[row][3] = 2;
  Affine layer{{4, 1}, {0}};
  layer.weights.values = {2, 1, -4, 0.5};
  fit(layer, moments_of(x, layer.weights), Pattern::kTwoOfFour);
  EXPECT_THAT(layer.weights.values, ::testing::Pointwise(::testing::FloatNear(0.05F), std::vector<float>{3, 0, -4, 0}));
  EXPECT_NEAR(layer.bias[0], 1, 0.01);
}

TEST(PruneSolve, LeavesWeightsAloneWhereTheInputIsAlwaysZero) {
  Affine layer{random_matrix(8, 3, 1), {0, 0, 0}};
  const Matrix before = layer.weights;
  fit(layer, moments_of(Matrix(50, 8), before), Pattern::kDense);
  EXPECT_THAT(layer.weights.values, ::testing::Pointwise(::testing::FloatNear(1e-6F), before.values));
}

// A layer's own weights fit its output exactly, but only if each row holds the right window.
TEST(PruneMoments, GatherTheWindowsOfEveryFormOfConvolution) {
  const std::tuple<Integers, Integers, decltype(edit::Node::attributes)> cases[] = {
      {{2, 4, 9, 8}, {6, 4, 3, 2}, {{"strides", Integers{2, 1}}, {"pads", Integers{1, 0, 2, 1}}}},
      {{2, 4, 9, 8}, {6, 2, 3, 3}, {{"dilations", Integers{2, 1}}, {"group", int64_t{2}}}},
      {{3, 2, 20}, {2, 2, 4}, {{"auto_pad", std::string("SAME_LOWER")}}},
      {{1, 2, 5, 6, 4}, {2, 1, 2, 3, 2}, {{"auto_pad", std::string("SAME_UPPER")}, {"group", int64_t{2}}}}};
  for (const auto& [input, filters, attributes] : cases) {
    edit::Model model{.opsets = {{"", 17}}};
    model.graph = {.nodes = {{"Conv", {"x", "w"}, {"y"}, attributes}},
                   .initializers = {{"w", {random_tensor(DType::kF32, filters, 1)}}},
                   .inputs = {{"x", 1}},
                   .outputs = {{"y"}}};
    const TensorMap x = {{"x", random_tensor(DType::kF32, input, 2)}};
    const Tensor y = cpu::run(import_model(edit::to_source(model), {.known_inputs = x}).graph, x).at("y");
    const Layer layer = layer_at(model.graph, 0).value();
    MomentCollector collector(layer, 1);
    collector.add_convolution(x.at("x"), y, model.graph.nodes[0], filters);
    const std::vector<Moments> moments = std::move(collector).finish();
    std::vector<Affine> groups = read_layer(model.graph, layer);
    for (size_t group = 0; group < groups.size(); ++group) {
      const Matrix before = groups[group].weights;
      EXPECT_EQ(moments[group].count, y.count() / filters[0]);
      fit(groups[group], moments[group], Pattern::kDense);
      EXPECT_THAT(groups[group].weights.values, ::testing::Pointwise(::testing::FloatNear(1e-4F), before.values));
    }
  }
}

}  // namespace
}  // namespace tenon::pruning
