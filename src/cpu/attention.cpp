#include <algorithm>
#include <array>
#include <cmath>

#include "base/arithmetic.h"
#include "base/parallel.h"
#include "cpu/compute.h"
#include "cpu/gemm.h"
#include "cpu/strided.h"
#include "ir/scalar_math.h"

namespace tenon::cpu {
namespace {

/// Turns one query's products into its weights.
void weigh(const Attention& op, std::span<float> row, const float* mask, int64_t mask_step) {
  float largest = -INFINITY;
  for (float& score : row) {
    score = score * static_cast<float>(op.scale) + *mask;
    largest = scalar::max(largest, score);
    mask += mask_step;
  }
  if (op.zero_masked_rows && largest == -INFINITY) return std::fill(row.begin(), row.end(), 0.0F);
  double sum = 0;
  for (float& score : row) sum += score = scalar::exp(score - largest);
  for (float& score : row) score /= static_cast<float>(sum);
}

}  // namespace

Tensor compute(const Attention& op, const Call& call) {
  constexpr int64_t kRowsInTile = 64;
  Tensor y(DType::kF32, call.shape);
  const int64_t heads = call.shape[1], queries = call.shape[2], width = call.shape[3];
  const int64_t keys = call.inputs[1].shape()[2], depth = call.inputs[1].shape()[3];
  if (keys == 0) return y;

  const auto wide = [&](size_t input) { return convert(call.inputs[input], DType::kF32); };
  const Tensor q = wide(0), v = wide(2), mask = call.mask ? wide(kMaskInput) : Tensor(DType::kF32, {1, 1, 1, 1});
  const Tensor k = depth == 0 ? wide(1) : StridedView::transposed(wide(1), std::array{0, 1, 3, 2}).to_tensor();
  std::vector<int64_t> mask_strides = row_major_strides(mask.shape());
  for (int axis = 0; axis < 4; ++axis)
    if (mask.shape()[axis] == 1) mask_strides[axis] = 0;

  const int64_t tiles = ceil_div(queries, kRowsInTile), sharers = heads / call.inputs[1].shape()[1];
  parallel_for(call.shape[0] * heads * tiles, [&](int64_t item) {
    const int64_t matrix = item / tiles, first = item % tiles * kRowsInTile;
    const int64_t rows = std::min(kRowsInTile, queries - first);
    std::vector<float> scores(rows * keys);
    if (depth > 0)
      multiply_add<float>({rows, keys, depth, q.elements<float>().data() + (matrix * queries + first) * depth, depth,
                           k.elements<float>().data() + matrix / sharers * depth * keys, keys, scores.data(), keys});
    const float* added =
        mask.elements<float>().data() + matrix / heads * mask_strides[0] + matrix % heads * mask_strides[1];
    for (int64_t row = 0; row < rows; ++row)
      weigh(op, std::span(scores).subspan(row * keys, keys), added + (first + row) * mask_strides[2], mask_strides[3]);
    multiply_add<float>({rows, width, keys, scores.data(), keys,
                         v.elements<float>().data() + matrix / sharers * keys * width, width,
                         y.elements<float>().data() + (matrix * queries + first) * width, width});
  });
  return y;
}

}  // namespace tenon::cpu
