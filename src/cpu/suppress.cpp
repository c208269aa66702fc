#include <algorithm>

#include "base/parallel.h"
#include "cpu/compute.h"
#include "ir/suppress_math.h"

namespace tenon::cpu {
namespace {

using suppression::Key;
using suppression::Oriented;
using suppression::Upright;

/// The positions of a row's candidates, in the order that they are taken.
std::vector<uint32_t> ranked(const int32_t* classes, const float* scores, int64_t length, int64_t width, int64_t most) {
  std::vector<Key> keys;
  for (int64_t i = 0; i < length; ++i) {
    if (classes[i] >= 0)
      keys.push_back(suppression::key_of(scores[i * width + std::min<int64_t>(classes[i], width - 1)], i));
  }
  std::ranges::sort(keys);
  return {keys.begin(), keys.begin() + std::min(most, std::ssize(keys))};
}

template <class Box>
Tensor suppress(const Suppress& op, const Call& call, Box (*decode)(const float*)) {
  const Tensor boxes = convert(call.inputs[0], DType::kF32), scores = convert(call.inputs[1], DType::kF32);
  const int64_t box_count = boxes.shape()[1], length = scores.shape()[1], width = scores.shape()[2];
  const int64_t places = call.shape[1];
  const float limit = Box::limit_for(static_cast<float>(to_doubles(call.inputs[3])[0]));
  const double most = std::min(to_doubles(call.inputs[4])[0], static_cast<double>(places));
  const bool agnostic = to_doubles(call.inputs[5])[0] != 0;
  Tensor result = Tensor::uninitialized(DType::kI64, call.shape);
  parallel_for(call.shape[0], [&](int64_t row) {
    const int32_t* const classes = call.inputs[2].elements<int32_t>().data() + row * length;
    int64_t* const kept = result.elements<int64_t>().data() + row * places;
    std::vector<std::pair<Box, int32_t>> earlier;
    int64_t count = 0;
    for (const uint32_t position :
         ranked(classes, scores.elements<float>().data() + row * length * width, length, width, op.most_candidates)) {
      if (!(static_cast<double>(count + 1) <= most)) break;
      const int64_t index = row * box_count + position / (length / box_count);
      const Box box = decode(boxes.elements<float>().data() + index * boxes.shape()[2]);
      const int32_t group = agnostic ? 0 : classes[position];
      const bool keep = std::ranges::none_of(
          earlier, [&](const auto& other) { return other.second == group && box.overlaps(other.first, limit); });
      if (keep) kept[count++] = position;
      if (keep || op.coding == BoxCoding::kOriented) earlier.emplace_back(box, group);
    }
    std::fill(kept + count, kept + places, -1);
  });
  return result;
}

}  // namespace

Tensor compute(const Suppress& op, const Call& call) {
  if (op.coding == BoxCoding::kOriented)
    return suppress(op, call, +[](const float* v) { return Oriented::from_center(v[0], v[1], v[2], v[3], v[4]); });
  if (op.coding == BoxCoding::kCenter)
    return suppress(op, call, +[](const float* v) { return Upright::from_center(v[0], v[1], v[2], v[3]); });
  return suppress(op, call, +[](const float* v) { return Upright::from_corners(v[0], v[1], v[2], v[3]); });
}

}  // namespace tenon::cpu
