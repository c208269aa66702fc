#include "cpu/gemm.h"

#include <algorithm>
#include <type_traits>

#include "base/arithmetic.h"
#include "ir/scalar_math.h"

namespace tenon::cpu {

template <class T>
void multiply_add(const Gemm<T>& gemm) {
  if (gemm.depth == 0) return;
  if constexpr (std::is_same_v<T, float>) {
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) return multiply_add_avx2(gemm);
#endif
    multiply_add_portable(gemm);
  } else {
    for (int64_t row = 0; row < gemm.rows; ++row) {
      T* __restrict c = gemm.c + row * gemm.c_stride;
      for (int64_t k = 0; k < gemm.depth; ++k) {
        const T a = gemm.a[row * gemm.a_stride + k];
        const T* b = gemm.b + k * gemm.b_stride;
        for (int64_t i = 0; i < gemm.columns; ++i) c[i] = scalar::add(c[i], scalar::multiply(a, b[i]));
      }
    }
  }
}

template void multiply_add(const Gemm<float>&);
template void multiply_add(const Gemm<double>&);
template void multiply_add(const Gemm<int64_t>&);
template void multiply_add(const Gemm<uint64_t>&);

// The tiles do not depend on the number of threads, so neither do the results' last bits.
Tiling::Tiling(int64_t products, int64_t rows, int64_t columns, int64_t widest)
    : products_(products), rows_(rows), columns_(columns) {
  // Eigen's AVX2 kernel holds 4 rows of 24 columns in registers. Each tile packs its own copy of the operands, so
  // rows are cut only as far as it takes to give several cores work.
  constexpr int64_t kKernelRows = 4, kKernelColumns = 24, kWantedTiles = 8, kFewestRows = 64, kMostRows = 1024;
  tile_columns_ = round_up(ceil_div(columns, ceil_div(columns, widest)), kKernelColumns);
  const int64_t wanted_cuts = ceil_div(kWantedTiles, products * ceil_div(columns, tile_columns_));
  const int64_t cuts = std::clamp(wanted_cuts, ceil_div(rows, kMostRows), ceil_div(rows, kFewestRows));
  tile_rows_ = round_up(ceil_div(rows, cuts), kKernelRows);
}

int64_t Tiling::count() const { return products_ * ceil_div(rows_, tile_rows_) * ceil_div(columns_, tile_columns_); }

Tiling::Tile Tiling::tile(int64_t index) const {
  const int64_t down = ceil_div(rows_, tile_rows_), across = ceil_div(columns_, tile_columns_);
  const int64_t row = index % down * tile_rows_, column = index / down % across * tile_columns_;
  return {index / down / across, row, std::min(tile_rows_, rows_ - row), column,
          std::min(tile_columns_, columns_ - column)};
}

}  // namespace tenon::cpu
