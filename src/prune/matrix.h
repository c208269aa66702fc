#pragma once

#include <cstdint>
#include <vector>

namespace tenon::pruning {

/// Row-major.
struct Matrix {
  Matrix() = default;
  Matrix(int64_t row_count, int64_t column_count) : rows(row_count), columns(column_count), values(rows * columns) {}

  float* operator[](int64_t row) { return values.data() + row * columns; }
  const float* operator[](int64_t row) const { return values.data() + row * columns; }

  int64_t rows = 0, columns = 0;
  std::vector<float> values;
};

/// c += a * b, on all cores.
void add_product(const Matrix& a, const Matrix& b, Matrix& c);

/// sums[i][j] += the product of columns i and j over the first `count` rows of `data`, for each row i of `sums` and at
/// least each j >= i.
void add_column_products(const Matrix& data, int64_t count, Matrix& sums);

/// In place, for a symmetric positive definite matrix.
void invert(Matrix& matrix);

}  // namespace tenon::pruning
