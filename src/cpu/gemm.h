#pragma once

#include <cstdint>

namespace tenon::cpu {

/// c[rows, columns] += a[rows, depth] * b[depth, columns], all row-major, with strides between rows in elements.
template <class T>
struct Gemm {
  int64_t rows, columns, depth;
  const T* a;
  int64_t a_stride;
  const T* b;
  int64_t b_stride;
  T* c;
  int64_t c_stride;
};

/// On the calling thread. For the working types; integers wrap.
template <class T>
void multiply_add(const Gemm<T>& gemm);

/// What `multiply_add` chooses between for floats. The second exists on x86-64 only, and needs AVX2 and FMA.
void multiply_add_portable(const Gemm<float>& gemm);
void multiply_add_avx2(const Gemm<float>& gemm);

/// How a product is cut into tiles, each for one thread.
struct Tiling {
  /// For one of `products` like products that run together, with at most `widest` columns in a tile.
  Tiling(int64_t products, int64_t rows, int64_t columns, int64_t widest);

  struct Tile {
    int64_t product, row, rows, column, columns;
  };
  int64_t count() const;
  Tile tile(int64_t index) const;

 private:
  int64_t products_, rows_, columns_, tile_rows_, tile_columns_;
};

}  // namespace tenon::cpu
