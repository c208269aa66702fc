// The arithmetic of sparse tensors' cells, for the CPU backend and for kernels alike. ops.h has the terms.
#pragma once

#include "ir/scalar_math.h"

namespace tenon::sites {

/// A GridWindow. `check_node` keeps its numbers so small that nothing below overflows.
struct Reach {
  int from[3];
  int to[3];
  int size[3];
  int stride[3];
  int dilation[3];
  int padding[3];
  bool transposed;
};

TENON_SCALAR int tap_along(const Reach& reach, int tap, int axis) {
  return (axis == 0 ? tap / (reach.size[1] * reach.size[2]) : axis == 1 ? tap / reach.size[2] : tap) % reach.size[axis];
}

/// Negative if the tap reaches no cell. It has no branch, so that a kernel's taps share their arithmetic.
TENON_SCALAR int reached_cell(const Reach& reach, int cell, int tap) {
  const unsigned number = cell, line = number / reach.from[2], plane = line / reach.from[1];
  const unsigned place[3] = {plane % reach.from[0], line % reach.from[1], number % reach.from[2]};
  unsigned reached = plane / reach.from[0];
  bool inside = cell >= 0;
  for (int axis = 0; axis < 3; ++axis) {
    const unsigned shift = tap_along(reach, tap, axis) * reach.dilation[axis] - reach.padding[axis];
    const unsigned stride = reach.stride[axis], size = reach.to[axis];
    // A place before the grid wraps round to one far beyond it.
    const unsigned along = reach.transposed ? (place[axis] - shift) / stride : place[axis] * stride + shift;
    inside &= along < size;
    inside &= !reach.transposed || (place[axis] - shift) % stride == 0;
    reached = reached * size + along;
  }
  return inside ? static_cast<int>(reached) : -1;
}

TENON_SCALAR int count_bits(unsigned long long word) {
#ifdef __CUDA_ARCH__
  return __popcll(word);
#else
  return __builtin_popcountll(word);
#endif
}

/// The row of a cell whose word of the bitmap and of the ranks are these, or -1 if it is not in the set.
TENON_SCALAR int row_in_word(int cell, unsigned long long word, int rank) {
  const unsigned long long from_cell = word >> (cell & 63);
  return (from_cell & 1) != 0 ? scalar::subtract(rank, count_bits(from_cell)) : -1;
}

/// What a tap that finds a neighbour sets in its cell's summary. The highest bits say which faces of the window have
/// any neighbour, those across the thinnest axis first: lidar's surfaces often leave whole faces empty.
TENON_SCALAR unsigned summary_bits(const Reach& reach, int tap) {
  constexpr int kTapBits = 26;
  const bool last_is_thinnest = reach.to[2] < reach.to[0];
  unsigned bits = 1U << tap % kTapBits;
  for (int axis = 0; axis < 3; ++axis) {
    const int side = 2 * tap_along(reach, tap, axis) - (reach.size[axis] - 1);
    if (side != 0) bits |= (side < 0 ? 1U : 2U) << (kTapBits + 2 * (last_is_thinnest ? axis : 2 - axis));
  }
  return bits;
}

}  // namespace tenon::sites
