#include <algorithm>

#include "base/parallel.h"
#include "cpu/compute.h"

namespace tenon::cpu {
namespace {

bool overlaps(const float* a, const float* b, float threshold) {
  const float height = std::min(a[2], b[2]) - std::max(a[0], b[0]), width = std::min(a[3], b[3]) - std::max(a[1], b[1]);
  if (height <= 0 || width <= 0) return false;
  const float shared = height * width;
  return shared / ((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared) > threshold;
}

}  // namespace

Tensor compute(const Suppress&, const Call& call) {
  const Tensor boxes = convert(call.inputs[0], DType::kF32);
  const auto threshold = static_cast<float>(to_doubles(call.inputs[2])[0]);
  const int64_t length = boxes.shape()[1], places = call.shape[1];
  const int64_t most = std::min(places, call.inputs[3].elements<int64_t>()[0]);
  Tensor result = Tensor::uninitialized(DType::kI64, call.shape);
  parallel_for(call.shape[0], [&](int64_t row) {
    const float* const box = boxes.elements<float>().data() + row * length * 4;
    const int64_t candidates = std::min(length, call.inputs[1].elements<int64_t>()[row]);
    int64_t* const kept = result.elements<int64_t>().data() + row * places;
    int64_t count = 0;
    for (int64_t i = 0; i < candidates && count < most; ++i)
      if (std::none_of(kept, kept + count, [&](int64_t j) { return overlaps(box + 4 * i, box + 4 * j, threshold); }))
        kept[count++] = i;
    std::fill(kept + count, kept + places, -1);
  });
  return result;
}

}  // namespace tenon::cpu
