// Products that follow one another over the same rows, each taking the result of the one before from registers:
//
//   head     any product, whose columns all fit one tile. It is the problem itself, and may be missing
//   middle   a 1x1 over the head's result and kLoadedDepth more channels from memory. It goes through its columns in
//            kSlices slices, so it may have any number
//   tail     a 1x1 that adds each finished slice to its sums, which all fit one tile. It may be missing
//
// A thread's finished pieces are the next product's left operand as they stand, because that product's weights are
// packed with their depth in the order in which threads hold it. A slice's weights are the middle's and then the
// tail's, as core matrices. Without a tail, blocks may share the slices along their grid's second axis, and each makes
// the head again.
#pragma once

#include "kernels/device/fragment.cuh"
#include "kernels/device/ptx_sm75.cuh"

namespace tenon::device {

/// The biases and scales of all members, one after another.
template <class P>
struct ChainTerms {
  static constexpr int kMiddle = P::kHeadTermBytes, kTail = kMiddle + P::kMiddleTermBytes;
  static constexpr int kBytes = kTail + P::kTailTermBytes;

  NearTerms head, middle, tail;

  static DEVICE ChainTerms where_packed(const P& problem) {
    ChainTerms terms = {};
    if constexpr (P::kHeadTermBytes > 0) terms.head = {problem.bias(0)};
    if constexpr (P::kMiddleTermBytes > 0) terms.middle = {problem.middle().bias(0)};
    if constexpr (P::kTailTermBytes > 0) terms.tail = {problem.tail().bias(0)};
    return terms;
  }
  static DEVICE ChainTerms at(const char* copy) {
    const auto* const floats = reinterpret_cast<const float*>(copy);
    return {{floats}, {floats + kMiddle / 4}, {floats + kTail / 4}};
  }
};

/// One warp's kBands bands of 16 rows. `Cores::add<Operand>(sums, held, address)` adds a product, and
/// `Cores::end_reuse(held)` follows a loop that gives it one `held` several times.
template <class P, int kBands, class Cores>
struct ChainedRows {
  using Index = typename P::Index;
  using Middle = typename P::Middle;
  using Slice = Fragment<Middle, Middle::kTileColumns>;
  static constexpr int kSize = sizeof(typename Middle::Operand);
  static constexpr int kLoads = divide_up(P::kLoadedDepth * kSize, 64), kDepthSlices = P::kHeadSlices + 2 * kLoads;

  const P& problem;
  const ChainTerms<P> terms;

  template <class Where>
  static DEVICE Where at_column(Where corner, Index column) {
    corner.column = column;
    return corner;
  }

  /// Takes a member's sums through its epilogue, and leaves them in `held`. Columns past the edge become zeros.
  template <class Member, class Sums, class Where, int kCount>
  static DEVICE void hold(const Member& member, const Sums& sums, const typename Sums::AllSides& sides,
                          const Where& corner, bool stores, u32 (&held)[kCount][4]) {
    constexpr int kWords = Member::kLanes * sizeof(typename Member::Out) / 4;
    using Words = Packed<u32, kWords>;
#pragma unroll
    for (int i = 0; i < 2 * Sums::kPieces; ++i) {
      const int half = i % 2, piece = i / 2;
      const bool real = Sums::is_inside(member, corner, half, piece);
      const auto values =
          sums.template finish_piece<Member::kStores>(member, corner, half, piece, sides.of[half][piece], stores);
      const Words words = __builtin_bit_cast(Words, values);
#pragma unroll
      for (int word = piece * kWords; word < (piece + 1) * kWords; ++word)
        held[word / 2][word % 2 * 2 + half] = !Member::kRaggedColumns || real ? words.at[word % kWords] : 0;
    }
  }

  /// The channels that the head does not make, which lie before and after those that it does.
  struct Loaded {
    Packed<u32, 4> chunks[greater(2 * kLoads, 1)] = {};

    template <class Where>
    DEVICE void load(const P& problem, const Where& corner) {
      if constexpr (kLoads > 0)
#pragma unroll
        for (int i = 0; i < 2 * kLoads; ++i) {
          const int k = (i / 2 * 4 + threadIdx.x % 4) * (16 / kSize);
          const auto* const from =
              problem.middle_input(corner.nearest_row(i % 2)) + (k < P::kHeadStart ? k : k + P::kHeadDepth);
          if (P::kLoadedDepth * kSize % 64 == 0 || k < P::kLoadedDepth)
            chunks[i] = load_packed<4>(reinterpret_cast<const u32*>(from));
        }
    }

    /// The rows' words must be interleaved. As plain moves, ptxas would do that at once and wait for the loads before
    /// the head, so each takes a zero that it cannot foresee.
    DEVICE void hand_over(u32 (&held)[kDepthSlices][4]) const {
#pragma unroll
      for (int i = 0; i < 8 * kLoads; ++i)
        held[P::kHeadSlices + i / 4][i % 4] = chunks[i / 8 * 2 + i % 2].at[i / 2 % 4] | blockIdx.z;
    }
  };

  template <class Member, class Sums, int kCount>
  static DEVICE void add(Sums (&sums)[kBands], u32 (&held)[kBands][kCount][4], u32 weights) {
    Cores::template add<typename Member::Operand>(sums, held, weights);
  }

  template <class Member, int kCount>
  static DEVICE void round(u32 (&held)[kCount][4]) {
    if constexpr (kSame<typename Member::Operand, f32>)
#pragma unroll
      for (auto& words : held) round_to_tf32(words);
  }

  template <class CornerOf, class AddHead>
  DEVICE void make_head(CornerOf corner, AddHead add_head, u32 (&held)[kBands][kDepthSlices][4]) const {
    using Sums = Fragment<P, P::kTileColumns>;
    Sums sums[kBands];
    typename Sums::AllSides sides[kBands];
#pragma unroll
    for (int band = 0; band < kBands; ++band)
      sums[band].start(terms.head, 0, 0), sides[band] = Sums::load_sides(problem, corner(band));
    add_head(sums);
    Sums::scale(sums, terms.head, 0, 0);
#pragma unroll
    for (int band = 0; band < kBands; ++band)
      hold(problem, sums[band], sides[band], corner(band), blockIdx.y == 0, held[band]);
  }

  /// `add_head(sums)` adds the head's products. `with_weights(slice, use)` calls `use(address)` once the weights of
  /// that slice of this block's are in shared memory.
  template <class CornerOf, class AddHead, class WithWeights>
  DEVICE void make(CornerOf corner, AddHead add_head, WithWeights with_weights) const {
    using Tail = typename P::Tail;
    using Total = Fragment<Tail, Tail::kTileColumns>;
    constexpr int kWidth = Middle::kTileColumns;
    const Middle middle = problem.middle();
    const Index first_column = blockIdx.y * P::kSlices * kWidth;
    u32 held[kBands][kDepthSlices][4];
    typename Slice::AllSides next_sides[kBands];
    const auto load_sides = [&](int slice) {
      if (slice == P::kSlices) return;
#pragma unroll
      for (int band = 0; band < kBands; ++band)
        next_sides[band] = Slice::load_sides(middle, at_column(corner(band), first_column + slice * kWidth));
    };
    Loaded loaded[kBands];
#pragma unroll
    for (int band = 0; band < kBands; ++band) loaded[band].load(problem, corner(band));
    load_sides(0);
    if constexpr (P::kHeadSlices > 0) make_head(corner, add_head, held);
    Total totals[kBands];
#pragma unroll
    for (int band = 0; band < kBands; ++band) {
      loaded[band].hand_over(held[band]);
      round<Middle>(held[band]);
      if constexpr (P::kHasTail) totals[band].start(terms.tail, 0, 0);
    }

#pragma unroll 1
    for (int slice = 0; slice < P::kSlices; ++slice) {
      const Index column = first_column + slice * kWidth;
      Slice sums[kBands];
      typename Slice::AllSides sides[kBands];
#pragma unroll
      for (int band = 0; band < kBands; ++band)
        sums[band].start(terms.middle, 0, column), sides[band] = next_sides[band];
      if constexpr (P::kSidesAhead) load_sides(slice + 1);
      with_weights(slice, [&](u32 weights) {
        add<Middle>(sums, held, weights);
        Slice::scale(sums, terms.middle, 0, column);
        if constexpr (P::kHasTail) {
          u32 finished[kBands][kWidth * sizeof(typename Tail::Operand) / 32][4];
#pragma unroll
          for (int band = 0; band < kBands; ++band) {
            hold(middle, sums[band], sides[band], at_column(corner(band), column), true, finished[band]);
            round<Tail>(finished[band]);
          }
          if constexpr (!P::kSidesAhead) load_sides(slice + 1);
          add<Tail>(totals, finished, weights + kDepthSlices * 32 * kWidth);
        } else {
#pragma unroll
          for (int band = 0; band < kBands; ++band)
            sums[band].store(middle, at_column(corner(band), column), sides[band]);
          if constexpr (!P::kSidesAhead) load_sides(slice + 1);
        }
      });
    }
    if constexpr (P::kSlices > 1) Cores::end_reuse(held);

    if constexpr (P::kHasTail) {
      Total::scale(totals, terms.tail, 0, 0);
#pragma unroll
      for (int band = 0; band < kBands; ++band) totals[band].store(problem.tail(), corner(band));
    }
  }
};

}  // namespace tenon::device
