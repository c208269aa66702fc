// The input of a convolution's tile in shared memory, and the products that read it there.
#pragma once

#include "kernels/device/ptx_sm75.cuh"

namespace tenon::device {

/// P::kHaloHeight lines of P::kHaloWidth pixels. A line is sorted by the remainder of x over the stride, so that one
/// tap's pixels are neighbours. A pixel's chunks of 16 bytes are kChunkBytes apart.
template <class P, int kPixelBytes, int kLineBytes, int kChunkBytes = 16>
struct Halo {
  using Index = typename P::Index;
  static constexpr int kPhaseWidth = divide_up(P::kHaloWidth, P::kStrideX);

  static DEVICE u32 offset_in_line(u32 x) { return (x % P::kStrideX * kPhaseWidth + x / P::kStrideX) * kPixelBytes; }
  static DEVICE u32 offset_in_pixel(u32 byte) { return byte / 16 * kChunkBytes + byte % 16; }

  /// Fetches P::kSlabBytes of each pixel, from `first_byte` on, for the tile of the output at `tile_top`, `tile_left`.
  /// A thread keeps one chunk of one column of the halo, and goes down it, so that only y changes.
  template <int kThreads>
  static DEVICE void fetch(const P& problem, u32 halo, Index image, int tile_top, int tile_left, int first_byte = 0) {
    constexpr int kChunks = P::kSlabBytes / 16, kLineChunks = P::kHaloWidth * kChunks;
    constexpr int kLinesAtOnce = greater(kThreads / kLineChunks, 1), kSize = sizeof(typename P::Operand);
    const int top = tile_top * P::kStrideY - problem.pad_top(), left = tile_left * P::kStrideX - problem.pad_left();
#pragma unroll
    for (int pass = 0; pass < divide_up(kLineChunks, kThreads); ++pass) {
      const u32 i = pass * kThreads + threadIdx.x, first_line = i / kLineChunks;
      const u32 x = i % kLineChunks / kChunks, chunk = i % kChunks;
      if (first_line >= kLinesAtOnce) continue;
      const int byte = first_byte + chunk * 16;
      const int bytes =
          P::kPixelDataBytes % P::kSlabBytes == 0 ? 16 : lesser(greater(P::kPixelDataBytes - byte, 0), 16);
      // Outside the image the address is never used.
      const u32 height = u32(left + x) < u32(problem.width()) ? problem.height() : 0;
      const u32 to = halo + first_line * kLineBytes + offset_in_line(x) + chunk * kChunkBytes;
      const auto* const from =
          problem.a() + (problem.offset(image, int(top + first_line), int(left + x)) + byte / kSize);
#pragma unroll
      for (int line = 0; line < P::kHaloHeight; line += kLinesAtOnce) {
        if (line + kLinesAtOnce > P::kHaloHeight && line + first_line >= P::kHaloHeight) break;
        ChunkCopy copy;
        copy.begin(to + line * kLineBytes, from + problem.offset(0, line, 0),
                   top + first_line + line < height ? bytes : 0);
        copy.end();
      }
    }
  }
};

/// The lines of the halo that P::kBands rows of the output read.
template <class P>
constexpr int kLinesOfBands = (P::kBands - 1) * P::kStrideY + (P::kFilterHeight - 1) * P::kDilationY + 1;

/// One step along the depth, for one column of taps, whose weights are `b`. `load(a, line)` gives a line's left
/// operand, which then serves every tap above and below it.
template <class P, class Sums, int kPairs, class Load>
DEVICE void multiply_lines(Sums (&sums)[P::kBands], const u32 (&b)[P::kFilterHeight][kPairs][4], Load load) {
#pragma unroll
  for (int line = 0; line < kLinesOfBands<P>; ++line) {
    u32 a[4];
    load(a, line);
    if constexpr (kSame<typename P::Operand, f32>) round_to_tf32(a);
#pragma unroll
    for (int down = P::kFilterHeight; down-- > 0;) {
      const int above = line - down * P::kDilationY, band = above / P::kStrideY;
      if (above < 0 || above % P::kStrideY != 0 || band >= P::kBands) continue;
#pragma unroll
      for (int j = 0; j < 2 * kPairs; ++j)
        mma<typename P::Operand>(sums[band].sum + 4 * j, a, b[down][j / 2][j % 2 * 2], b[down][j / 2][j % 2 * 2 + 1]);
    }
  }
}

}  // namespace tenon::device
