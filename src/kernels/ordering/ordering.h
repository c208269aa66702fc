// The subtasks that scans, scatters and sorts are cut into.
//
// Scan: x, perhaps with a `scratch` so that several blocks may share a row.
//
// Scatter: the output itself, the indices, and perhaps `updates`. It combines in place, on elements of 4 or 8 bytes,
// and has no epilogue. The indices have the shape that both broadcast to.
//
// Sort: x, and after the first subtask also `pairs`[rows, runs, kept, 2], the sorted runs of (key, position) that the
// one before wrote. A subtask makes one run of each `sort_span` elements or pairs. All but the last `gives_pairs`; that
// one makes a single run, and gives its positions to the epilogue.
#pragma once

#include "kernels/task/view.h"

namespace tenon {

/// The uint64 words that a scan needs for each row of this length.
Dim scan_scratch_words(const Dim& length, DType result);

inline DType sort_key_type(DType element) { return size_of(element) > 4 ? DType::kU64 : DType::kU32; }
/// The most elements that a block sorts in shared memory.
constexpr int64_t kSortedSpan = 2048;
/// A subtask that keeps no more than this may have any span, since it can pick the elements one by one.
constexpr int64_t kMostPicked = 16;
/// A later subtask whose runs are longer than this merges them, where others treat the pairs as unsorted.
constexpr int64_t kLongestResortedRun = kSortedSpan / 4;
/// Whether a subtask that keeps so many can find the last of them digit by digit, and so may have a long span too.
inline bool is_cut_by_digits(DType element, int64_t kept) {
  return sort_key_type(element) == DType::kU32 && kept > kMostPicked && kept <= kLongestResortedRun;
}

/// The axes of `view` but `axis`, from the outermost in memory to the innermost.
inline std::vector<int> axes_beside(const View& view, int axis) {
  std::vector<int> axes = memory_order(view.shape, view.strides);
  std::erase(axes, axis);
  return axes;
}

}  // namespace tenon
