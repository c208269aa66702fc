#include <algorithm>

#include "base/arithmetic.h"
#include "base/parallel.h"
#include "cpu/compute.h"
#include "cpu/gemm.h"

namespace tenon::cpu {
namespace {

/// Which of the operand's matrices goes into the output's matrix `index`.
int64_t broadcast_index(int64_t index, std::span<const int64_t> batch, const Tensor& operand) {
  int64_t result = 0, stride = 1;
  for (size_t axis = batch.size(); axis-- > 0; index /= batch[axis]) {
    result += index % batch[axis] % operand.shape()[axis] * stride;
    stride *= operand.shape()[axis];
  }
  return result;
}

template <class T>
void matmul(const Tensor& a, const Tensor& b, const Tensor& bias, Tensor& y) {
  constexpr int64_t kWidestTile = 384;
  std::span<const int64_t> batch = std::span(y.shape()).first(y.rank() - 2);
  const int64_t columns = y.shape().back(), depth = a.shape().back();
  // One right matrix serves the whole batch as one tall product.
  if (b.count() == depth * columns) batch = {};
  const int64_t products = element_count(batch), rows = y.count() / products / columns;

  const Tiling tiling(products, rows, columns, kWidestTile);
  parallel_for(tiling.count(), [&](int64_t index) {
    const Tiling::Tile tile = tiling.tile(index);
    T* c = y.elements<T>().data() + (tile.product * rows + tile.row) * columns + tile.column;
    for (int64_t row = 0; row < tile.rows; ++row)
      std::copy_n(bias.elements<T>().data() + tile.column, tile.columns, c + row * columns);
    if (depth == 0) return;
    const T* left = a.elements<T>().data() + (broadcast_index(tile.product, batch, a) * rows + tile.row) * depth;
    const T* right = b.elements<T>().data() + broadcast_index(tile.product, batch, b) * depth * columns + tile.column;
    multiply_add<T>({tile.rows, tile.columns, depth, left, depth, right, columns, c, columns});
  });
}

}  // namespace

Tensor compute(const MatMul&, const Call& call) {
  const DType type = working_type(call.dtype);
  Tensor y = Tensor::uninitialized(type, call.shape);
  const Tensor a = convert(call.inputs[0], type), b = convert(call.inputs[1], type);
  const Tensor bias = call.bias ? convert(*call.bias, type) : Tensor(type, {call.shape.back()});
  visit_working_type(type, [&]<class T>(T) { matmul<T>(a, b, bias, y); });
  return y;
}

}  // namespace tenon::cpu
