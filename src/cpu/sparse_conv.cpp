// For a block of output rows and each tap: gathers the rows that the tap reaches, multiplies, and scatters the
// products.
#include <algorithm>
#include <cmath>

#include "base/arithmetic.h"
#include "base/parallel.h"
#include "cpu/compute.h"
#include "cpu/gemm.h"
#include "ir/sites.h"

namespace tenon::cpu {
namespace {

constexpr int64_t kBlockRows = 256;

/// [filters, taps, channels] as [taps, channels, filters].
std::vector<float> filters_last(const Tensor& given) {
  const Tensor weights = convert(given, DType::kF32);
  const auto from = weights.elements<float>();
  const int64_t filters = weights.shape()[0], depth = weights.count() / filters;
  std::vector<float> turned(from.size());
  for (int64_t i = 0; i < weights.count(); ++i) turned[i % depth * filters + i / depth] = from[i];
  return turned;
}

}  // namespace

Tensor compute(const SparseConv&, const Call& call) {
  const Tensor &x = call.inputs[kSparseFeatures], &map = call.inputs[kSparseNeighbours];
  const int64_t filters = call.shape[1], taps = call.inputs[kSparseWeights].shape()[1], channels = x.shape()[1];
  const int64_t count = std::clamp<int64_t>(call.inputs[kSparseCount].elements<int32_t>()[0], 0, call.shape[0]);
  const std::vector<float> weights = filters_last(call.inputs[kSparseWeights]);
  const std::vector<double> bias = to_doubles(call.inputs[kSparseBias]);
  const std::vector<double> scale = call.scale ? to_doubles(*call.scale) : std::vector<double>(filters, 1);
  const auto neighbours = map.elements<int32_t>();

  Tensor y(call.dtype, call.shape);
  parallel_for(ceil_div(count, kBlockRows), [&](int64_t block) {
    const int64_t first = block * kBlockRows, rows = std::min(kBlockRows, count - first);
    std::vector<float> gathered(rows * channels), products, sums(rows * filters);
    std::vector<int64_t> targets;
    for (int64_t tap = 0; tap < taps; ++tap) {
      targets.clear();
      for (int64_t row = 0; row < rows; ++row) {
        const int64_t source = neighbours[(first + row) * map.shape()[1] + tap];
        if (source < 0 || source >= x.shape()[0]) continue;
        convert(x.dtype(), x.data() + source * channels * size_of(x.dtype()), DType::kF32,
                reinterpret_cast<std::byte*>(&gathered[targets.size() * channels]), channels);
        targets.push_back(row);
      }
      if (targets.empty()) continue;
      products.assign(targets.size() * filters, 0);
      multiply_add<float>({std::ssize(targets), filters, channels, gathered.data(), channels,
                           &weights[tap * channels * filters], filters, products.data(), filters});
      const float* product = products.data();
      for (const int64_t row : targets)
        for (float& sum : std::span(sums).subspan(row * filters, filters)) sum += *product++;
    }
    for (int64_t row = 0; row < rows; ++row)
      for (int64_t k = 0; k < filters; ++k) {
        float& sum = sums[row * filters + k];
        sum = std::fma(sum, static_cast<float>(scale[k]), static_cast<float>(bias[k]));
      }
    convert(DType::kF32, reinterpret_cast<const std::byte*>(sums.data()), y.dtype(),
            y.data() + first * filters * size_of(y.dtype()), rows * filters);
  });
  return y;
}

}  // namespace tenon::cpu
