// y = epilogue(bias + the greatest, over a window of 2 or 3 with stride 2, of a convolution of at most four channels):
// a network's first layer and its max pool, on Hopper, straight from the caller's tensor. The convolution's own
// epilogue never falls as its input rises, so it can follow the pool.
//
// A block is one warpgroup, which holds the filters of 64 channels in registers as the left operand. It rounds lines of
// input into a ring in shared memory, as four 16-bit channels a pixel. The convolution's stride across is 2, so its
// windows start 16 bytes apart, and a line is the right operand as it lies. Filters are widened with zeros to 4 or 8
// taps. A tile is kTileHeight pooled rows of what kPixels of the convolution's give, and the block goes down it. A
// thread has two adjacent channels of every fourth pooled pixel.
#pragma once

#include "kernels/device/ptx_sm90.cuh"
#include "kernels/device/wgmma.cuh"

namespace tenon::device {

template <class P>
struct PooledStem {
  using Index = typename P::Index;
  using Operand = typename P::Operand;
  using Pixel = Packed<Operand, 4>;
  using Sums = float[P::kPixels / 2];

  static constexpr int kSlices = divide_up(P::kFilterWidth, 4), kSteps = P::kFilterHeight * kSlices;
  static constexpr int kLinePixels = 2 * P::kPixels + 8, kRingLines = 16;
  static constexpr int kPooledAcross = (P::kPixels - P::kPoolWidth) / 2 + 1;
  static_assert(P::kThreads == 128 && P::kStrideX == 2 && P::kLanes == 2 && kSlices <= 2);
  static_assert(P::kFilterHeight + P::kStrideY <= kRingLines && kRingLines * kLinePixels * 8 <= P::kSharedBytes);

  /// `top` and `left` count the convolution's outputs.
  struct Tile {
    Index image, y, x;
    int top, left;
  };

  template <int kCount>
  struct Lines {
    static constexpr int kPasses = divide_up(kLinePixels, 128);
    decltype(static_cast<const P*>(nullptr)->load_pixel(0, 0, 0)) pixels[kCount][kPasses];
  };

  const P& problem;
  Pixel* const ring;
  const int quad = threadIdx.x % 4;
  const Index channel = blockIdx.y * 64 + threadIdx.x / 4 * 2;
  u32 filters[kSteps][4];
  Packed<float, 2> bias;

  static DEVICE float lowest() { return -__uint_as_float(0x7F800000); }

  DEVICE void load_filters() {
#pragma unroll
    for (int i = 0; i < 4 * kSteps; ++i) {
      const int step = i / 4, x = step % kSlices * 4 + i % 4 / 2 * 2 + quad / 2;
      const Index tap = ((channel + i % 2) * P::kFilterHeight + step / kSlices) * P::kFilterWidth + x;
      filters[step][i % 4] = x < P::kFilterWidth ? reinterpret_cast<const u32*>(problem.b())[2 * tap + quad % 2] : 0;
    }
    bias = load_packed<2>(problem.bias() + channel);
  }

  /// Lines count from the first that the tile reads.
  template <int kCount>
  DEVICE Lines<kCount> fetch(const Tile& tile, int first_line) const {
    Lines<kCount> lines = {};
#pragma unroll
    for (int i = 0; i < kCount * Lines<kCount>::kPasses; ++i) {
      const int line = i % kCount, pass = i / kCount, place = 128 * pass + threadIdx.x;
      const u32 y = tile.top * P::kStrideY - problem.pad_top() + first_line + line;
      const u32 x = tile.left * 2 - problem.pad_left() + place;
      if (place < kLinePixels && y < problem.height() && x < problem.width())
        lines.pixels[line][pass] = problem.load_pixel(tile.image, y, x);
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
      for (int c = 0; c < P::kChannels; ++c) channels.at[c] = lines.pixels[line][pass].get(c);
      problem.narrowing_pixel(channels);
      if (place < kLinePixels) ring[(first_line + line) % kRingLines * kLinePixels + place] = Pixel::from(channels);
    }
    publish_shared_writes();
  }

  /// One row of the convolution, while the lines that the next one adds go to the ring, and those after set out.
  DEVICE void convolve(Sums& sums, Lines<P::kStrideY>& next, const Tile& tile, u32 row) const {
    const u32 first_line = row * P::kStrideY;
    pin(sums);
    wgmma_begin();
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      const Pixel* const line = ring + (first_line + step / kSlices) % kRingLines * kLinePixels;
      const u64 windows = sliding_operand_at(shared_address(line + step % kSlices * 4));
      if (step == 0)
        wgmma_held<Operand, false>(sums, filters[step], windows);
      else
        wgmma_held<Operand, true>(sums, filters[step], windows);
    }
    wgmma_close_group();
    keep(next, first_line + P::kFilterHeight);
    next = fetch<P::kStrideY>(tile, first_line + P::kFilterHeight + P::kStrideY);
    wgmma_wait<0>();
    pin(sums);
    __syncthreads();  // The new lines are written, and every warp has finished with the old.
    if (u32(tile.top + row) >= u32(problem.out_height()))
#pragma unroll
      for (int i = 0; i < P::kPixels / 2; ++i) sums[i] = lowest();
  }

  static DEVICE void take_greater(Sums& into, const Sums& other) {
#pragma unroll
    for (int i = 0; i < P::kPixels / 2; ++i) into[i] = scalar::max(into[i], other[i]);
  }

  /// One pooled sum, from global memory and the filter's own taps alone.
  DEVICE float pool_directly(const Tile& tile, Index y, int x, Index filter) const {
    constexpr int kTaps = P::kFilterHeight * P::kFilterWidth;
    float greatest = lowest();
#pragma unroll 1
    for (int i = 0; i < P::kPoolHeight * P::kPoolWidth; ++i) {
      const u32 row = 2 * y - problem.pool_top() + i / P::kPoolWidth, column = tile.left + 2 * x + i % P::kPoolWidth;
      if (row >= u32(problem.out_height()) || column >= u32(problem.out_width())) continue;
      float sum = 0;
#pragma unroll 1
      for (int tap = 0; tap < kTaps; ++tap) {
        const u32 down = row * P::kStrideY - problem.pad_top() + tap / P::kFilterWidth;
        const u32 across = column * 2 - problem.pad_left() + tap % P::kFilterWidth;
        if (down >= problem.height() || across >= problem.width()) continue;
        const auto pixel = problem.load_pixel(tile.image, down, across);
#pragma unroll
        for (int c = 0; c < P::kChannels; ++c)
          sum += convert<Operand>(pixel.get(c)) * widen(problem.b()[(filter * kTaps + tap) * 4 + c]);
      }
      greatest = scalar::max(greatest, sum);
    }
    return greatest + problem.bias()[filter];
  }

  /// The zeros that widen a filter turn an infinity or a NaN beside its window into NaN, in every channel.
  DEVICE void keep_to_windows(Vec<float, 2> (&greatest)[P::kPixels / 8], const Tile& tile, Index y, int count) const {
    float total = 0;
#pragma unroll
    for (const Vec<float, 2>& pair : greatest) total = scalar::max(total, pair.at[0]);
    if (total == total) return;
#pragma unroll 1
    for (int i = 0; i < P::kPixels / 4 && i / 2 * 4 + quad < count; ++i) {
      const float value = pool_directly(tile, y, i / 2 * 4 + quad, channel + i % 2);
#pragma unroll
      for (int j = 0; j < P::kPixels / 4; ++j)
        if (j == i) greatest[j / 2].at[j % 2] = value;
    }
  }

  /// Pools a row that is already pooled downwards.
  DEVICE void store(Sums& sums, const Tile& tile, Index y) const {
    const int first = tile.left + 2 * quad;
#pragma unroll
    for (int i = 0; i < P::kPixels / 2; ++i)
      if (u32(first + i / 4 * 8 + i % 2) >= u32(problem.out_width())) sums[i] = lowest();
    const Index line = (tile.image * problem.pooled_height() + y) * problem.pooled_width() + tile.x + quad;
    const int count = channel < problem.columns() ? lesser<Index>(kPooledAcross, problem.pooled_width() - tile.x) : 0;
    // All shuffles come first, since none can pass the branch around a store.
    Vec<float, 2> greatest[P::kPixels / 8];
#pragma unroll
    for (int i = 0; i < P::kPixels / 2; i += 2) {
      const float own = sums[i], after = sums[lesser(i + 4, P::kPixels / 2 - 1)];
      float value = scalar::max(own, sums[i + 1]);
      if constexpr (P::kPoolWidth == 3)
        value = scalar::max(value, __shfl_sync(~0U, quad == 0 ? after : own, quad + 1, 4));
      greatest[i / 4].at[i / 2 % 2] = value + bias.at[i / 2 % 2];
    }
    if constexpr (P::kFilterWidth % 4 != 0) keep_to_windows(greatest, tile, y, count);
#pragma unroll
    for (int block = 0; block < P::kPixels / 8; ++block)
      if (4 * block + quad < count) finish_and_store(problem, {0, line + 4 * block, channel}, greatest[block]);
  }

  DEVICE void make(const Tile& tile) const {
    keep(fetch<P::kFilterHeight>(tile, 0), 0);
    auto next = fetch<P::kStrideY>(tile, P::kFilterHeight);
    __syncthreads();  // The first lines are written.
    Sums even = {}, odd = {};
    if constexpr (P::kPoolHeight == 3) convolve(even, next, tile, 0);
    const int rows = lesser<Index>(P::kTileHeight, problem.pooled_height() - tile.y);
#pragma unroll 1
    for (int row = 0; row < rows; ++row) {
      if constexpr (P::kPoolHeight == 2) convolve(even, next, tile, 2 * row);
      convolve(odd, next, tile, 2 * row + 1);
      take_greater(odd, even);
      if constexpr (P::kPoolHeight == 3) convolve(even, next, tile, 2 * row + 2), take_greater(odd, even);
      store(odd, tile, tile.y + row);
    }
  }
};

template <class P>
DEVICE void pooled_stem(const P& problem) {
  using Stem = PooledStem<P>;
  using Index = typename P::Index;
  release_dependents();
  Stem stem{problem, reinterpret_cast<typename Stem::Pixel*>(dynamic_shared())};
  stem.load_filters();
  if (threadIdx.x == 0 && blockIdx.y == 0) prefetch_next_weights(problem);
  wait_for_dependencies();
  const Index across = divide_up(problem.pooled_width(), Stem::kPooledAcross);
  const Index down = divide_up(problem.pooled_height(), P::kTileHeight);
  for (Index index = blockIdx.x; index < problem.images() * down * across; index += gridDim.x) {
    const Index y = index / across % down * P::kTileHeight, x = index % across * Stem::kPooledAcross;
    stem.make({index / (across * down), y, x, int(2 * y - problem.pool_top()), int(2 * x - problem.pool_left())});
  }
}

}  // namespace tenon::device
