// The group of a convolution of at most four channels (Stem) and a max pool over 2 or 3 with stride 2 (Pool):
// a network's first two layers, straight from the caller's tensor. The convolution's own
// epilogue never falls as its input rises, so it can follow the pool.
//
// A block is four warps, which hold the filters of 64 channels in registers as the left operand. It rounds lines of
// input into a ring in shared memory, as four 16-bit channels a pixel. The convolution's stride across is 2, so its
// windows start 16 bytes apart, and a line is the right operand as it lies. Filters are widened with zeros to 4 or 8
// taps. A tile is kTileHeight pooled rows of what kPixels of the convolution's give, and the block goes down it. A
// thread has two adjacent channels of every fourth pooled pixel.
#pragma once

#include "kernels/device/ptx_sm75.cuh"

namespace tenon::device {

/// `Cores` has the instructions: pooled_stem_mma.cuh's or pooled_stem_wgmma.cuh's.
template <class P, class Cores>
struct PooledStem {
  using Index = typename P::Index;
  using Stem = typename P::Stem;
  using Pool = typename P::Pool;
  using Operand = typename Stem::Operand;
  using Pixel = Packed<Operand, 4>;
  using Sums = float[P::kPixels / 2];

  static constexpr int kSlices = divide_up(Stem::kFilterWidth, 4), kSteps = Stem::kFilterHeight * kSlices;
  static constexpr int kLinePixels = 2 * P::kPixels + 8, kRingLines = 16;
  static constexpr int kPooledAcross = (P::kPixels - Pool::kFilterWidth) / 2 + 1;
  static_assert(P::kThreads == 128 && Stem::kStrideX == 2 && Pool::kLanes == 2 && kSlices <= 2);
  static_assert(Stem::kFilterHeight + Stem::kStrideY <= kRingLines && kRingLines * kLinePixels * 8 <= P::kSharedBytes);

  /// `top` and `left` count the convolution's outputs.
  struct Tile {
    Index image, y, x;
    int top, left;
  };

  template <int kCount>
  struct Lines {
    static constexpr int kPasses = divide_up(kLinePixels, 128);
    decltype(static_cast<const Stem*>(nullptr)->load_pixel(0, 0, 0)) pixels[kCount][kPasses];
  };

  const Stem stem;
  const Pool pool;
  Pixel* const ring;
  const int quad = threadIdx.x % 4;
  const Index channel = blockIdx.y * 64 + threadIdx.x / 4 * 2;
  u32 filters[kSteps][4];
  Packed<float, 2> bias;

  static DEVICE float lowest() { return -__uint_as_float(0x7F800000); }

  DEVICE void load_filters() {
    // A zero that the compiler knows of would be written to its register between two products, which the instruction
    // forbids. NVRTC 13.5 then loses some of those writes.
    const u32 zero = __shfl_sync(~0U, threadIdx.x % 32, 0);
#pragma unroll
    for (int i = 0; i < 4 * kSteps; ++i) {
      const int step = i / 4, x = step % kSlices * 4 + i % 4 / 2 * 2 + quad / 2;
      const Index tap = ((channel + i % 2) * Stem::kFilterHeight + step / kSlices) * Stem::kFilterWidth + x;
      filters[step][i % 4] = x < Stem::kFilterWidth ? reinterpret_cast<const u32*>(stem.b())[2 * tap + quad % 2] : zero;
    }
    bias = load_packed<2>(stem.bias() + channel);
  }

  /// Lines count from the first that the tile reads.
  template <int kCount>
  DEVICE Lines<kCount> fetch(const Tile& tile, int first_line) const {
    Lines<kCount> lines = {};
#pragma unroll
    for (int i = 0; i < kCount * Lines<kCount>::kPasses; ++i) {
      const int line = i % kCount, pass = i / kCount, place = 128 * pass + threadIdx.x;
      const u32 y = tile.top * Stem::kStrideY - stem.pad_top() + first_line + line;
      const u32 x = tile.left * 2 - stem.pad_left() + place;
      if (place < kLinePixels && y < stem.height() && x < stem.width())
        lines.pixels[line][pass] = stem.load_pixel(tile.image, y, x);
    }
    return lines;
  }

  template <int kCount>
  DEVICE void keep(const Lines<kCount>& lines, u32 first_line) const {
#pragma unroll
    for (int i = 0; i < kCount * Lines<kCount>::kPasses; ++i) {
      const int line = i % kCount, pass = i / kCount, place = 128 * pass + threadIdx.x;
      Vec<float, 4> channels = {};
#pragma unroll
      for (int c = 0; c < Stem::kChannels; ++c) channels.at[c] = lines.pixels[line][pass].get(c);
      stem.narrowing_pixel(channels);
      if (place < kLinePixels) ring[(first_line + line) % kRingLines * kLinePixels + place] = Pixel::from(channels);
    }
    Cores::publish_lines();
  }

  /// One row of the convolution, while the lines that the next one adds go to the ring, and those after set out.
  DEVICE void convolve(Sums& sums, Lines<Stem::kStrideY>& next, const Tile& tile, u32 row) const {
    const u32 first_line = row * Stem::kStrideY;
    Cores::template begin<Operand>(sums, filters, [&](int step) {
      return shared_address(ring + (first_line + step / kSlices) % kRingLines * kLinePixels + step % kSlices * 4);
    });
    keep(next, first_line + Stem::kFilterHeight);
    next = fetch<Stem::kStrideY>(tile, first_line + Stem::kFilterHeight + Stem::kStrideY);
    Cores::end(sums);
    __syncthreads();  // The new lines are written, and every warp has finished with the old.
    if (u32(tile.top + row) >= u32(stem.out_height()))
#pragma unroll
      for (int i = 0; i < P::kPixels / 2; ++i) sums[i] = lowest();
  }

  static DEVICE void take_greater(Sums& into, const Sums& other) {
#pragma unroll
    for (int i = 0; i < P::kPixels / 2; ++i) into[i] = scalar::max(into[i], other[i]);
  }

  /// One pooled sum, from global memory and the filter's own taps alone.
  DEVICE float pool_directly(const Tile& tile, Index y, int x, Index filter) const {
    constexpr int kTaps = Stem::kFilterHeight * Stem::kFilterWidth;
    float greatest = lowest();
#pragma unroll 1
    for (int i = 0; i < Pool::kFilterHeight * Pool::kFilterWidth; ++i) {
      const u32 row = 2 * y - pool.pad_top() + i / Pool::kFilterWidth,
                column = tile.left + 2 * x + i % Pool::kFilterWidth;
      if (row >= u32(stem.out_height()) || column >= u32(stem.out_width())) continue;
      float sum = 0;
#pragma unroll 1
      for (int tap = 0; tap < kTaps; ++tap) {
        const u32 down = row * Stem::kStrideY - stem.pad_top() + tap / Stem::kFilterWidth;
        const u32 across = column * 2 - stem.pad_left() + tap % Stem::kFilterWidth;
        if (down >= stem.height() || across >= stem.width()) continue;
        const auto pixel = stem.load_pixel(tile.image, down, across);
#pragma unroll
        for (int c = 0; c < Stem::kChannels; ++c)
          sum += convert<Operand>(pixel.get(c)) * widen(stem.b()[(filter * kTaps + tap) * 4 + c]);
      }
      greatest = scalar::max(greatest, sum);
    }
    return greatest + stem.bias()[filter];
  }

  DEVICE Index first_pixel(const Tile& tile, Index y) const {
    return (tile.image * pool.out_height() + y) * pool.out_width() + tile.x;
  }
  DEVICE int pixels_across(const Tile& tile) const {
    return channel < pool.columns() ? lesser<Index>(kPooledAcross, pool.out_width() - tile.x) : 0;
  }

  /// Both epilogues in turn. The stem's looks at no position, so the pool's will do for it.
  DEVICE void finish(const typename P::At& at, const Vec<float, 2>& greatest, bool real) const {
    const auto rounded = stem.finish(at, {}, greatest, real);
    using Result = typename Pool::Result;
    if (real) finish_and_store(pool, at, Vec<Result, 2>{{Result(rounded.get(0)), Result(rounded.get(1))}});
  }

  /// The zeros that widen a filter turn an infinity or a NaN beside its window into NaN, in every channel. A thread
  /// that stored one makes its share of the tile again.
  DEVICE void make_directly(const Tile& tile, int rows) const {
#pragma unroll 1
    for (Index y = tile.y; y < tile.y + rows; ++y)
#pragma unroll 1
      for (int x = quad; x < pixels_across(tile); x += 4)
        finish({0, first_pixel(tile, y) + x, channel},
               {{pool_directly(tile, y, x, channel), pool_directly(tile, y, x, channel + 1)}}, true);
  }

  /// Pools a row that is already pooled downwards, and gives whether it met a NaN.
  DEVICE bool store(Sums& sums, const Tile& tile, Index y) const {
    const int first = tile.left + 2 * quad;
#pragma unroll
    for (int i = 0; i < P::kPixels / 2; ++i)
      if (u32(first + i / 4 * 8 + i % 2) >= u32(stem.out_width())) sums[i] = lowest();
    const Index line = first_pixel(tile, y) + quad;
    const int count = pixels_across(tile);
    // All shuffles come first, since none can pass the branch around a store.
    Vec<float, 2> greatest[P::kPixels / 8];
#pragma unroll
    for (int i = 0; i < P::kPixels / 2; i += 2) {
      const float own = sums[i], after = sums[lesser(i + 4, P::kPixels / 2 - 1)];
      float value = scalar::max(own, sums[i + 1]);
      if constexpr (Pool::kFilterWidth == 3)
        value = scalar::max(value, __shfl_sync(~0U, quad == 0 ? after : own, threadIdx.x % 32 - quad + (quad + 1) % 4));
      greatest[i / 4].at[i / 2 % 2] = value + bias.at[i / 2 % 2];
    }
    float any = 0;
#pragma unroll
    for (int block = 0; block < P::kPixels / 8; ++block) {
      any += greatest[block].at[0];
      finish({0, line + 4 * block, channel}, greatest[block], 4 * block + quad < count);
    }
    return any != any;
  }

  DEVICE void make(const Tile& tile) const {
    keep(fetch<Stem::kFilterHeight>(tile, 0), 0);
    auto next = fetch<Stem::kStrideY>(tile, Stem::kFilterHeight);
    __syncthreads();  // The first lines are written.
    Sums even = {}, odd = {};
    if constexpr (Pool::kFilterHeight == 3) convolve(even, next, tile, 0);
    const int rows = lesser<Index>(P::kTileHeight, pool.out_height() - tile.y);
    bool met_nan = false;
#pragma unroll 1
    for (int row = 0; row < rows; ++row) {
      if constexpr (Pool::kFilterHeight == 2) convolve(even, next, tile, 2 * row);
      convolve(odd, next, tile, 2 * row + 1);
      take_greater(odd, even);
      if constexpr (Pool::kFilterHeight == 3) convolve(even, next, tile, 2 * row + 2), take_greater(odd, even);
      met_nan |= store(odd, tile, tile.y + row);
    }
    if (Stem::kFilterWidth % 4 != 0 && met_nan) make_directly(tile, rows);
  }
};

template <class Cores, class P>
DEVICE void pool_stem(const P& problem) {
  using Block = PooledStem<P, Cores>;
  using Index = typename P::Index;
  release_dependents();
  const auto pool = problem.pool();
  Block block{problem.stem(), pool, reinterpret_cast<typename Block::Pixel*>(dynamic_shared())};
  block.load_filters();
  if constexpr (P::kLooksAhead)
    if (threadIdx.x == 0 && blockIdx.y == 0) prefetch_next_weights(problem);
  wait_for_dependencies();
  const Index across = divide_up(pool.out_width(), Block::kPooledAcross);
  const Index down = divide_up(pool.out_height(), P::kTileHeight);
  for (Index index = blockIdx.x; index < pool.images() * down * across; index += gridDim.x) {
    const Index y = index / across % down * P::kTileHeight, x = index % across * Block::kPooledAcross;
    block.make({index / (across * down), y, x, int(2 * y - pool.pad_top()), int(2 * x - pool.pad_left())});
  }
  Cores::end_reuse(block.filters);
}

}  // namespace tenon::device
