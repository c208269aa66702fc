#include "tune/made_up_map.h"

#include <algorithm>
#include <numeric>
#include <random>

#include "ir/sites.h"

namespace tenon {

void make_up_neighbour_map(Task& task) {
  // Rows come in kinds, as a sorted chunk's do. A kind lacks some taps altogether, and its rows have most of the rest.
  // Each third of the taps reaches a plane of the grid, in which they find adjacent rows.
  constexpr int64_t kChunk = 2048, kRowsOfAKind = 128, kRowsOfAPlane = 300;
  constexpr unsigned kPercentOfTaps = 80, kPercentOfRows = 65;
  const int64_t count =
      std::clamp<int64_t>(std::get<SparseConv>(task.op).typical_count, 1, task.output.shape[0].typical());
  const int64_t sources = task.inputs[kSparseFeatures].shape[0].typical();
  const int64_t taps = task.inputs[kSparseWeights].shape[1].constant(),
                width = task.inputs[kSparseNeighbours].shape[1].constant();
  std::minstd_rand random(static_cast<unsigned>(count));

  Tensor order(DType::kI32, {count}), neighbours(DType::kI32, {count, width}), counted(DType::kI32, {1});
  const auto rows = order.elements<int32_t>(), table = neighbours.elements<int32_t>();
  std::iota(rows.begin(), rows.end(), 0);
  for (int64_t first = 0; first < count; first += kChunk)
    std::ranges::shuffle(rows.subspan(first, std::min(kChunk, count - first)), random);
  std::ranges::fill(table, -1);
  for (int64_t first = 0; first < count; first += kRowsOfAKind)
    for (int64_t tap = 0; tap < taps; ++tap) {
      if (tap != taps / 2 && random() % 100 >= kPercentOfTaps) continue;
      const int64_t distance = 3 * tap / taps * kRowsOfAPlane + tap;
      for (const int32_t row : rows.subspan(first, std::min(kRowsOfAKind, count - first)))
        if (random() % 100 < kPercentOfRows)
          table[row * width + tap] = static_cast<int32_t>((row + distance) % sources);
    }
  counted.elements<int32_t>()[0] = static_cast<int32_t>(count);
  task.inputs[kSparseNeighbours] = view_of_constant(neighbours);
  task.inputs[kSparseOrder] = view_of_constant(order);
  task.inputs[kSparseCount] = view_of_constant(counted);
}

}  // namespace tenon
