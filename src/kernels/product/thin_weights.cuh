// The weights of thin_mma.cuh on their way through a thread's registers. A *chunk* is 16 bytes of one column, and the
// thread has one in each of kEights columns for each of kAhead steps.
#pragma once

#include "kernels/device/ptx_sm75.cuh"

namespace tenon::device {

using Chunk = Packed<u32, 4>;

/// Weights in the operands' type, as [column, depth].
template <class P>
struct PlainWeights {
  static constexpr int kEights = P::kTileColumns / 8, kSpread = 1;
  Chunk held[P::kAhead][kEights];

  template <class Index>
  static DEVICE const Chunk* address(const P& problem, Index first_column, int eight, int chunk) {
    const Index column = first_column + 8 * eight + threadIdx.x % 32 / 4;
    // Only packed weights are padded to whole tiles.
    return reinterpret_cast<const Chunk*>(problem.b()) +
           (P::kConstantB ? column : lesser(column, problem.columns() - 1)) * P::kChunks + chunk;
  }

  template <class Index>
  DEVICE void load(const P& problem, Index first_column, int step, int chunk) {
#pragma unroll
    for (int j = 0; j < kEights; ++j)
      held[step][j] = chunk < P::kChunks ? load_once(address(problem, first_column, j, chunk)) : Chunk{};
  }

  DEVICE Chunk get(int step, int eight, int /*part*/) const { return held[step][eight]; }
};

/// Codes of kCodeBits, of which a chunk gives kSpread chunks of float16. thin_weights.cpp has their order.
template <class P>
struct CodedWeights {
  static constexpr int kEights = P::kTileColumns / 8, kSpread = 16 / P::kCodeBits;
  /// In each half, 1024: a code in its low bits adds just itself.
  static constexpr u32 kOffsets = 0x64006400, kCodeMask = ((1 << P::kCodeBits) - 1) * 0x10001;
  static constexpr u32 kSixteenths = 0x2C002C00, kOffsetsLessSixteenths = 0x63806380;  // 1 / 16, and 1024 - 1024 / 16
  using Terms = Packed<f16, kEights>;
  Chunk held[P::kAhead][kEights];
  Terms scales[P::kAhead], zeros[P::kAhead];

  template <class Index>
  static DEVICE const Chunk* address(const P& problem, Index first_column, int eight, int chunk) {
    const Index row = first_column * divide_up(P::kChunks, 4) + chunk / 4 * P::kTileColumns + 8 * eight;
    return problem.codes() + 4 * row + threadIdx.x % 32;
  }

  /// Past the depth, the scale is zero.
  template <class Index>
  DEVICE void load(const P& problem, Index first_column, int step, int chunk) {
    const bool is_real = chunk < P::kChunks;
#pragma unroll
    for (int j = 0; j < kEights; ++j)
      held[step][j] = is_real ? load_once(address(problem, first_column, j, chunk)) : Chunk{};
    const Index place =
        first_column * P::kBlocks + chunk / P::kBlockChunks * P::kTileColumns + threadIdx.x % 32 / 4 * kEights;
    scales[step] = is_real ? load_packed<kEights>(problem.scales() + place) : Terms{};
    if constexpr (P::kOnlyZero < 0) zeros[step] = is_real ? load_packed<kEights>(problem.zeros() + place) : Terms{};
  }

  static DEVICE u32 in_both_halves(const Terms& terms, int eight) {
    if constexpr (kEights == 1)
      return terms.at[0].bits * 0x10001U;
    else
      return __byte_perm(terms.pairs[eight / 2], 0, eight % 2 == 0 ? 0x1010 : 0x3232);
  }

  DEVICE Chunk get(int step, int eight, int part) const {
    const u32 zero = P::kOnlyZero < 0 ? in_both_halves(zeros[step], eight) : kOffsets + P::kOnlyZero * 0x10001U;
    Chunk weights;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int pair = 4 * part + i;
      // Codes in the upper half of a byte count 16 times, which a multiply-add undoes for less than a shift costs.
      const bool is_upper = pair % kSpread * P::kCodeBits % 8 != 0;
      const u32 word = held[step][eight].at[pair / kSpread] >> pair % kSpread * P::kCodeBits / 8 * 8;
      const u32 codes = masked_into(word, is_upper ? kCodeMask << 4 : kCodeMask, kOffsets);
      const u32 steps = is_upper
                            ? multiply_add_halves(codes, kSixteenths, subtract_halves(kOffsetsLessSixteenths, zero))
                            : subtract_halves(codes, zero);
      weights.at[i] = multiply_halves(steps, in_both_halves(scales[step], eight));
    }
    return weights;
  }
};

template <class P, bool kIsCoded = (P::kCodeBits > 0)>
struct ThinWeights : PlainWeights<P> {};
template <class P>
struct ThinWeights<P, true> : CodedWeights<P> {};

}  // namespace tenon::device
