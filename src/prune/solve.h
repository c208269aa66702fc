// Weights that make a layer give chosen outputs: least squares, drawn towards the weights that it has.
#pragma once

#include "prune/matrix.h"

namespace tenon::pruning {

/// What least squares needs of `count` rows of inputs x and wanted outputs y.
struct Moments {
  Moments(int64_t depth, int64_t outputs) : products(depth, depth + outputs), sums(depth + outputs) {}

  /// Takes the first `rows` of `data`, each x and then y.
  void add(const Matrix& data, int64_t rows);

  Matrix products;           ///< The sums of x[i] * x[j], for j >= i, and then of x[i] * y[j].
  std::vector<double> sums;  ///< Of x, and then of y.
  int64_t count = 0;
};

enum class Pattern : bool { kDense, kTwoOfFour };

/// y = x * weights + bias.
struct Affine {
  Matrix weights;           ///< [depth, outputs].
  std::vector<float> bias;  ///< Empty if the layer can have none.
};

/// With kTwoOfFour, each column keeps at most two of every four rows.
void fit(Affine& layer, const Moments& moments, Pattern pattern);

/// Keeps the largest two of every four rows of each column.
void keep_two_of_four(Matrix& weights);

}  // namespace tenon::pruning
