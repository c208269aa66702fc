// The tasks of the primitives that can take several kernels. compiler/stages.cpp makes them.
//
// Scan: inputs {x}, or {x, scratch} so that several blocks may share a row.
//
// Scatter: inputs {the output itself, indices, updates}. It combines in place, on elements of 4 or 8 bytes, and has no
// epilogue. The indices have the shape that both broadcast to. Without updates, each index brings its own position.
//
// MarkCells and GroupPositions: inputs {x, the output itself}, which starts empty.
//
// Attention, with `Task::span` set: it covers one piece of the keys, and has no mask and no epilogue. Its float32
// output has kLogSumColumns more columns than the values, which hold the logarithm of the sum that its softmax divided
// by.
//
// Sort: inputs {x} for the first stage and {x, pairs} for later ones, where pairs[rows, runs, kept, 2] are the sorted
// runs of (key, position) that the stage before wrote. A stage makes one run of each `Task::span` elements or pairs.
// The last stage makes a single run, and gives its positions to the epilogue.
#pragma once

#include "kernels/task/view.h"

namespace tenon {

constexpr int kLogSumColumns = 4;

/// The uint64 words that a scan needs for each row of this length.
Dim scan_scratch_words(const Dim& length, DType result);

inline DType sort_key_type(DType element) { return size_of(element) > 4 ? DType::kU64 : DType::kU32; }
/// The most elements that a block sorts in shared memory.
constexpr int64_t kSortedSpan = 2048;
/// A stage that keeps no more than this may have any span, since it can pick the elements one by one.
constexpr int64_t kMostPicked = 16;
/// A later stage whose runs are longer than this merges them, where others treat the pairs as unsorted.
constexpr int64_t kLongestResortedRun = kSortedSpan / 4;

/// The axes of `view` but `axis`, from the outermost in memory to the innermost.
inline std::vector<int> axes_beside(const View& view, int axis) {
  std::vector<int> axes = memory_order(view.shape, view.strides);
  std::erase(axes, axis);
  return axes;
}

}  // namespace tenon
