// The sums that one warp's tensor-core instructions leave in its registers, and their way through the epilogue.
//
// Of each 16x8 tile the hardware gives a thread two adjacent columns in two rows. The rows of B are therefore shuffled,
// when they are packed or loaded, so that a thread's columns over several tiles form runs of kRun adjacent ones, which
// it can load and store as vectors. A run of 2 is the hardware's own order.
#pragma once

#include "kernels/device/partners.cuh"

namespace tenon::device {

/// The output column that row `row` of the tensor cores' B operand must hold.
template <int kRun>
DEVICE int shuffled_column(int row) {
  const int in_period = row % (4 * kRun);
  return row - in_period + in_period % 8 / 2 * kRun + in_period / 8 * 2 + in_period % 2;
}

/// Where a fragment lies in the output.
template <class Index>
struct Corner {
  Index batch;
  Index row;
  Index column;
  Index row_end;  ///< Rows from this one on are not stored.

  /// Of the thread's two rows.
  DEVICE Index row_at(int half) const { return row + int(threadIdx.x % 32 / 4 + 8 * half); }
  DEVICE bool has_row(int half) const { return row_at(half) < row_end; }
  DEVICE Index nearest_row(int half) const { return lesser(row_at(half), row_end - 1); }
};

/// The same for a fragment whose rows are not in line. A thread's are given, moved inside the output.
template <class Index>
struct ScatteredCorner {
  Index batch;
  Index column;
  Index rows[2];
  bool real[2];

  DEVICE Index row_at(int half) const { return rows[half]; }
  DEVICE bool has_row(int half) const { return real[half]; }
  DEVICE Index nearest_row(int half) const { return rows[half]; }
};

/// Stands in for a problem whose biases and scales have been brought closer.
struct NearTerms {
  const float* first;
  DEVICE const float* bias(int) const { return first; }
};

/// 16 rows by kColumns. A thread holds, in each of two rows, kPieces pieces of kLanes adjacent columns. An `Output`
/// is the problem, or what stands in for its columns(), bias() and epilogue.
template <class P, int kColumns>
struct Fragment {
  using Index = typename P::Index;
  using Sum = SumOf<typename P::Operand>;
  static constexpr int kPieces = kColumns / 4 / P::kLanes;
  static_assert(kColumns % (4 * P::kRun) == 0 && P::kRun % P::kLanes == 0);

  /// The side inputs of all pieces, for a kernel that reads them ahead of its main loop.
  struct AllSides {
    typename P::Sides of[2][kPieces];
  };

  Sum sum[kColumns / 2];

  static DEVICE int row_of(int half) { return threadIdx.x % 32 / 4 + 8 * half; }
  static DEVICE int column_of(int element) {
    return element / P::kRun * 4 * P::kRun + threadIdx.x % 4 * P::kRun + element % P::kRun;
  }
  static constexpr DEVICE int register_of(int half, int element) { return element / 2 * 4 + 2 * half + element % 2; }

  DEVICE void clear() {
#pragma unroll
    for (Sum& value : sum) value = 0;
  }

  /// Starts from the bias, which is padded to whole tiles. A scaled product starts from zero.
  template <class Output>
  DEVICE void start(const Output& problem, Index batch, Index first_column) {
    if constexpr (P::kBias && !P::kScaled) {
      constexpr int kWidth = lesser(P::kRun, 4);
#pragma unroll
      for (int element = 0; element < kColumns / 4; element += kWidth) {
        const auto bias = load_packed<kWidth>(problem.bias(batch) + first_column + column_of(element));
#pragma unroll
        for (int i = 0; i < kWidth; ++i)
          sum[register_of(0, element + i)] = sum[register_of(1, element + i)] = bias.at[i];
      }
    } else {
      clear();
    }
  }

  /// Asks for what `scale` will read. Once for a block is enough, and more would queue on a few lines of the L2 cache.
  static DEVICE void prefetch_scales(const P& problem, Index batch, Index first_column) {
    if constexpr (P::kScaled)
      if (const int ahead = threadIdx.x % 32 * 16; ahead < kColumns)
        asm volatile("prefetch.global.L1 [%0];" ::"l"(problem.bias(batch) + 2 * (first_column + ahead)));
  }

  /// Ends a scaled product, whose biases alternate with its scales. Each sum then holds the bits of a float.
  template <int kCount, class Output>
  static DEVICE void scale(Fragment (&bands)[kCount], const Output& problem, Index batch, Index first_column) {
    if constexpr (P::kScaled) {
#pragma unroll
      for (int element = 0; element < kColumns / 4; element += 2) {
        const auto terms = load_packed<4>(problem.bias(batch) + 2 * (first_column + column_of(element)));
#pragma unroll
        for (int i = 0; i < 4 * kCount; ++i) {
          Sum& value = bands[i / 4].sum[register_of(i / 2 % 2, element + i % 2)];
          value = __builtin_bit_cast(Sum, ::fmaf(value, terms.at[i % 2 * 2 + 1], terms.at[i % 2 * 2]));
        }
      }
    }
  }

  DEVICE Vec<float, P::kLanes> result(int half, int piece) const {
    Vec<float, P::kLanes> values;
#pragma unroll
    for (int lane = 0; lane < P::kLanes; ++lane)
      values.at[lane] = __builtin_bit_cast(float, sum[register_of(half, piece * P::kLanes + lane)]);
    return values;
  }

  /// A piece's position, moved inside the output if it lies past the edge, so that side inputs load without a test.
  template <class Output, class Where = Corner<Index>>
  static DEVICE typename P::At position(const Output& problem, const Where& corner, int half, int piece) {
    const Index column = corner.column + column_of(piece * P::kLanes);
    return {corner.batch, P::kRaggedRows ? corner.nearest_row(half) : corner.row_at(half),
            P::kRaggedColumns ? lesser(column, problem.columns() - P::kLanes) : column};
  }

  template <class Output, class Where = Corner<Index>>
  static DEVICE bool is_inside(const Output& problem, const Where& corner, int half, int piece) {
    return (!P::kRaggedRows || corner.has_row(half)) &&
           (!P::kRaggedColumns || corner.column + column_of(piece * P::kLanes) < problem.columns());
  }

  template <class Output, class Where = Corner<Index>>
  static DEVICE AllSides load_sides(const Output& problem, const Where& corner) {
    AllSides sides;
#pragma unroll
    for (int i = 0; i < 2 * kPieces; ++i)
      sides.of[i % 2][i / 2] = problem.load_sides(position(problem, corner, i % 2, i / 2));
    return sides;
  }

  /// Takes a piece through the epilogue. If it `stores` and lies inside the output, it is stored as well.
  template <bool kMayStore = true, class Output, class Where = Corner<Index>>
  DEVICE auto finish_piece(const Output& problem, const Where& corner, int half, int piece,
                           const typename P::Sides& sides, bool stores = true) const {
    const auto at = position(problem, corner, half, piece);
    const bool real = is_inside(problem, corner, half, piece);
    const auto finished = problem.finish(at, sides, result(half, piece), real);
    if constexpr (kMayStore)
      if (real && stores) problem.store(at, finished);
    return finished;
  }

  template <class Output, class Where = Corner<Index>>
  DEVICE void store(const Output& problem, const Where& corner, const AllSides& sides) const {
#pragma unroll
    for (int i = 0; i < 2 * kPieces; ++i) finish_piece(problem, corner, i % 2, i / 2, sides.of[i % 2][i / 2]);
  }

  /// No load may pass a store that could alias it, so several pieces' loads are issued together.
  template <class Output, class Where = Corner<Index>>
  DEVICE void store(const Output& problem, const Where& corner) const {
    constexpr int kTogether = kPieces % 2 == 0 && sizeof(typename P::Sides) <= 64 ? 4 : 2;
#pragma unroll
    for (int first = 0; first < 2 * kPieces; first += kTogether) {
      typename P::Sides sides[kTogether];
#pragma unroll
      for (int i = 0; i < kTogether; ++i)
        sides[i] = problem.load_sides(position(problem, corner, i % 2, (first + i) / 2));
#pragma unroll
      for (int i = 0; i < kTogether; ++i) finish_piece(problem, corner, i % 2, (first + i) / 2, sides[i]);
    }
  }
};

}  // namespace tenon::device
