#include <algorithm>

#include "cpu/compute.h"

namespace tenon::cpu {

Tensor compute(const SumRuns&, const Call& call) {
  Tensor y(DType::kF32, call.shape);
  const Tensor x = convert(call.inputs[0], DType::kF32), weights = convert(call.inputs[1], DType::kF32);
  const auto terms = call.inputs[2].elements<int32_t>(), runs = call.inputs[3].elements<int32_t>();
  const int64_t rows = call.shape[0], channels = call.shape[1], per_row = weights.shape()[1];
  const float* const source = x.elements<float>().data();
  const auto factors = weights.elements<float>();
  parallel_pieces(rows, channels * (1 + std::ssize(terms) / rows), [&](int64_t first, int64_t length) {
    for (int64_t run = first; run < first + length; ++run) {
      const int64_t row = runs[4 * run], end = std::min<int64_t>(runs[4 * run + 2], std::ssize(terms));
      if (row < 0 || row >= rows) continue;
      float* const sums = y.elements<float>().data() + row * channels;
      for (int64_t i = std::max(runs[4 * run + 1], 0); i < end; ++i) {
        if (terms[i] < 0 || terms[i] >= weights.count()) continue;
        const float factor = factors[terms[i]];
        const float* const line = source + terms[i] / per_row * channels;
        for (int64_t channel = 0; channel < channels; ++channel) sums[channel] += factor * line[channel];
      }
    }
  });
  return y;
}

}  // namespace tenon::cpu
