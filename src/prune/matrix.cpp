#include "prune/matrix.h"

#include <Eigen/LU>
#include <algorithm>
#include <utility>

#include "base/arithmetic.h"
#include "base/parallel.h"
#include "cpu/gemm.h"

namespace tenon::pruning {
namespace {

/// Rows for one thread at a time, and the side of a block of pivots.
constexpr int64_t kBand = 192;

void invert_small(Matrix& matrix) {
  // Row-major or not makes no difference: the inverse of the transpose is the transpose of the inverse.
  Eigen::Map<Eigen::MatrixXf> values(matrix.values.data(), matrix.rows, matrix.columns);
  values = values.partialPivLu().inverse().eval();
}

}  // namespace

void add_product(const Matrix& a, const Matrix& b, Matrix& c) {
  parallel_for(ceil_div(c.rows, kBand), [&](int64_t band) {
    const int64_t row = band * kBand, rows = std::min(kBand, c.rows - row);
    cpu::multiply_add<float>({rows, c.columns, a.columns, a[row], a.columns, b[0], b.columns, c[row], c.columns});
  });
}

void add_column_products(const Matrix& data, int64_t count, Matrix& sums) {
  parallel_for(ceil_div(sums.rows, kBand), [&](int64_t band) {
    const int64_t first = band * kBand;
    Matrix turned(std::min(kBand, sums.rows - first), count);
    for (int64_t row = 0; row < count; ++row)
      for (int64_t i = 0; i < turned.rows; ++i) turned[i][row] = data[row][first + i];
    cpu::multiply_add<float>({turned.rows, sums.columns - first, count, turned[0], count, data[0] + first, data.columns,
                              sums[first] + first, sums.columns});
  });
}

// Gauss-Jordan elimination with blocks for numbers, so that nearly all the work is in matrix products on all cores,
// where Eigen would use one. A positive definite matrix needs no search for pivots.
void invert(Matrix& matrix) {
  const int64_t size = matrix.rows;
  for (int64_t first = 0; first < size; first += kBand) {
    const int64_t width = std::min(kBand, size - first);
    Matrix factors(size, width), pivots(width, width), band(width, size), new_band(width, size);
    for (int64_t i = 0; i < size; ++i) {
      const bool is_in_band = i >= first && i < first + width;
      for (int64_t j = 0; j < width; ++j) {
        const float value = std::exchange(matrix[i][first + j], i == first + j ? 1.0F : 0.0F);
        if (is_in_band) {
          pivots[i - first][j] = value;
        } else {
          factors[i][j] = -value;
        }
      }
    }
    invert_small(pivots);
    std::copy_n(matrix[first], width * size, band[0]);
    add_product(pivots, band, new_band);
    add_product(factors, new_band, matrix);
    std::ranges::copy(new_band.values, matrix[first]);
  }
}

}  // namespace tenon::pruning
