#include "prune/solve.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace tenon::pruning {
namespace {

/// An input that hardly varied in the samples may vary in use, so each is taken to have this share of the mean
/// variance.
constexpr float kVarianceFloor = 0.05F;
/// The pull towards the old weights, beside inputs of unit variance: a least value, and more where rows are few.
constexpr float kRidge = 0.01F;
constexpr float kRidgePerUnknown = 0.5F;
/// The pull between the dense weights and their 2:4 copy.
constexpr float kCoupling = 0.5F;
constexpr int kRoundsAtThree = 4, kRoundsOfChoice = 14, kRounds = 22;

/// Minimise w' * curvature * w - 2 * w' * pull, with each input divided by its scale, which is its typical size.
struct Problem {
  Matrix curvature, pull, weights;
  std::vector<float> scales;
};

Problem pose(const Affine& layer, const Moments& moments) {
  const int64_t depth = layer.weights.rows, outputs = layer.weights.columns;
  const auto count = static_cast<double>(moments.count);
  // A bias takes care of the means.
  const double centring = layer.bias.empty() ? 0 : 1 / count;
  const auto covariance = [&](int64_t i, int64_t j) {
    return (moments.products[i][j] - moments.sums[i] * moments.sums[j] * centring) / count;
  };
  double mean_variance = 0;
  for (int64_t i = 0; i < depth; ++i) mean_variance += std::max(covariance(i, i), 0.0) / static_cast<double>(depth);

  Problem problem{{depth, depth}, {depth, outputs}, layer.weights};
  for (int64_t i = 0; i < depth; ++i) {
    // The last term outweighs what rounding leaves of a constant input when its mean is taken away.
    const double variance =
        std::max(covariance(i, i), 0.0) + kVarianceFloor * mean_variance + 1e-3 * moments.products[i][i] / count;
    problem.scales.push_back(variance > 0 ? static_cast<float>(std::sqrt(variance)) : 1);
  }
  const auto ridge = static_cast<float>(kRidge + kRidgePerUnknown * static_cast<double>(depth) / count);
  for (int64_t i = 0; i < depth; ++i) {
    const double scale = problem.scales[i];
    for (int64_t j = i; j < depth; ++j)
      problem.curvature[i][j] = problem.curvature[j][i] =
          static_cast<float>(covariance(i, j) / scale / problem.scales[j]);
    problem.curvature[i][i] += ridge;
    for (int64_t j = 0; j < outputs; ++j) {
      problem.weights[i][j] *= problem.scales[i];
      problem.pull[i][j] = static_cast<float>(covariance(i, depth + j) / scale) + ridge * problem.weights[i][j];
    }
  }
  return problem;
}

/// Solves for the change, so that the inverse's rounding errors scale with that and not with the weights.
void solve_dense(Problem& problem) {
  Matrix negated = problem.weights;
  for (float& value : negated.values) value = -value;
  add_product(problem.curvature, negated, problem.pull);
  invert(problem.curvature);
  add_product(problem.curvature, problem.pull, problem.weights);
}

void keep_largest(Matrix& weights, int kept) {
  for (int64_t first = 0; first < weights.rows; first += 4) {
    for (int64_t column = 0; column < weights.columns; ++column) {
      std::array<float, 4> sizes{};
      for (int i = 0; i < 4; ++i) sizes[i] = std::abs(weights[first + i][column]);
      for (int i = 0; i < 4; ++i) {
        int ahead = 0;
        for (int j = 0; j < 4; ++j) ahead += sizes[j] > sizes[i] || (sizes[j] == sizes[i] && j < i) ? 1 : 0;
        if (ahead >= kept) weights[first + i][column] = 0;
      }
    }
  }
}

/// The alternating direction method of multipliers: dense weights that fit the samples and a 2:4 copy are drawn
/// together. The weights are scaled by their inputs' sizes, so the copy keeps those that add most to the output. It
/// drops one of four at first, so that the others can make up for it before the second is chosen.
void solve_two_four(Problem& problem) {
  for (int64_t i = 0; i < problem.curvature.rows; ++i) problem.curvature[i][i] += kCoupling;
  invert(problem.curvature);
  Matrix dense = problem.weights, gap(dense.rows, dense.columns), pull = problem.pull;
  Matrix& thinned = problem.weights;
  for (int round = 0;; ++round) {
    for (size_t i = 0; i < dense.values.size(); ++i)
      if (round < kRoundsOfChoice || thinned.values[i] != 0) thinned.values[i] = dense.values[i] + gap.values[i];
    if (round < kRoundsOfChoice) keep_largest(thinned, round < kRoundsAtThree ? 3 : 2);
    if (round == kRounds) return;
    for (size_t i = 0; i < dense.values.size(); ++i) {
      gap.values[i] += dense.values[i] - thinned.values[i];
      pull.values[i] = problem.pull.values[i] + kCoupling * (thinned.values[i] - gap.values[i]);
      dense.values[i] = 0;
    }
    add_product(problem.curvature, pull, dense);
  }
}

}  // namespace

void Moments::add(const Matrix& data, int64_t rows) {
  add_column_products(data, rows, products);
  for (int64_t row = 0; row < rows; ++row)
    for (int64_t i = 0; i < data.columns; ++i) sums[i] += data[row][i];
  count += rows;
}

void keep_two_of_four(Matrix& weights) { keep_largest(weights, 2); }

void fit(Affine& layer, const Moments& moments, Pattern pattern) {
  if (moments.count == 0) return pattern == Pattern::kDense ? void() : keep_two_of_four(layer.weights);
  Problem problem = pose(layer, moments);
  (pattern == Pattern::kDense ? solve_dense : solve_two_four)(problem);
  const int64_t depth = layer.weights.rows;
  std::vector<double> left_over(moments.sums.begin() + depth, moments.sums.end());
  for (int64_t i = 0; i < depth; ++i) {
    for (int64_t j = 0; j < layer.weights.columns; ++j) {
      layer.weights[i][j] = problem.weights[i][j] / problem.scales[i];
      left_over[j] -= moments.sums[i] * layer.weights[i][j];
    }
  }
  for (size_t j = 0; j < layer.bias.size(); ++j)
    layer.bias[j] = static_cast<float>(left_over[j] / static_cast<double>(moments.count));
}

}  // namespace tenon::pruning
