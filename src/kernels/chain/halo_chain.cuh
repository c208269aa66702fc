// y = third(second(first(x))) for 2-D convolutions of few channels, each with its own epilogue and type, on mma.sync.
// The first may be a stem, which reads x in any type and layout, and perhaps through a map; otherwise x has its
// channels last, starting on 16 bytes. The second may be depthwise. The third is a 1x1, and may be missing.
//
// For each of its tiles a block fetches the first layer's halo into shared memory, and makes the second's there from
// it, with zeros outside the image. So neighbouring tiles both compute the pixels between them. The third layer takes
// the second's results from registers. The next tile's input is on its way meanwhile, and the weights stay for all
// tiles. halo_layer.cuh says how the warps share a layer.
#pragma once

#include "kernels/chain/halo_layer.cuh"

namespace tenon::device {

/// A stem's halo, on its way through registers, where it is rounded. A thread keeps kSpan adjacent columns of it.
template <class P, class Stem, bool = Stem::kStem>
struct ChainInput {
  using Index = typename P::Index;
  using Operand = typename Stem::Operand;
  static constexpr int kAcross = divide_up(Stem::kShift + Stem::kHaloWidth, Stem::kSpan);
  static constexpr int kLinesAtOnce = P::kThreads / kAcross, kPasses = divide_up(Stem::kHaloHeight, kLinesAtOnce);

  /// A thread's first pixel in one pass.
  struct Pixel {
    int y, x;
    bool real;
  };

  const P& problem;
  const Stem stem = problem.first();
  const int first_line = threadIdx.x / kAcross, first_x = threadIdx.x % kAcross * Stem::kSpan;
  /// In whole registers. Narrower elements would be picked apart at once, which waits for their load.
  decltype(typename Stem::SpanBits{} + 0U) spans[kPasses][Stem::kChannels];

  DEVICE explicit ChainInput(const P& problem) : problem(problem) {}
  DEVICE bool has(int pass) const { return first_line < lesser(kLinesAtOnce, Stem::kHaloHeight - pass * kLinesAtOnce); }
  DEVICE Pixel pixel_of(const TileCorner<Index>& tile, int pass) const {
    const int top = tile.top * Stem::kStrideY - stem.pad_top() + first_line, y = top + pass * kLinesAtOnce;
    const int x = tile.left * Stem::kStrideX - stem.pad_left() - Stem::kShift + first_x;
    return {y, x, bool(has(pass) & (u32(y) < u32(stem.height())) & (u32(x) < u32(stem.width())))};
  }

  DEVICE void fetch(const TileCorner<Index>& tile) {
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      const Pixel pixel = pixel_of(tile, pass);
#pragma unroll
      for (int channel = 0; channel < Stem::kChannels; ++channel) {
        spans[pass][channel] = {};
        if (pixel.real) spans[pass][channel] = stem.load_span(tile.image, channel, pixel.y, pixel.x);
      }
    }
  }

  /// What the stem multiplies. Its padding comes after the map.
  DEVICE auto mapped(const TileCorner<Index>& tile, int pass, int channel) const {
    using Span = typename Stem::Span;
    const Span span = __builtin_bit_cast(Span, static_cast<typename Stem::SpanBits>(spans[pass][channel]));
    if constexpr (P::kMapped) {
      const auto map = problem.before();
      const Pixel pixel = pixel_of(tile, pass);
      const typename P::At at = {4 * tile.image + channel, pixel.real ? pixel.y : 0, pixel.real ? pixel.x : 0};
      auto sides = map.load_sides(at);
      sides.staged = span;
      auto values = map.finish(at, sides, {}, pixel.real);
      if (!pixel.real) values = {};
      return values;
    } else {
      return span;
    }
  }

  DEVICE void deliver(const TileCorner<Index>& tile) const {
    if (first_line >= kLinesAtOnce) return;
    char* const to = dynamic_shared() + Stem::kHaloAt + first_line * Stem::kLineBytes + first_x * Stem::kPixelBytes;
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      Vec<float, 4 * Stem::kSpan> values = {};
#pragma unroll
      for (int channel = 0; channel < Stem::kChannels; ++channel) {
        const auto span = mapped(tile, pass, channel);
#pragma unroll
        for (int i = 0; i < Stem::kSpan; ++i) values.at[4 * i + channel] = span.get(i);
      }
      stem.narrowing_pixel(values);
      if (has(pass))
        store_packed(reinterpret_cast<Operand*>(to + pass * kLinesAtOnce * Stem::kLineBytes),
                     Packed<Operand, 4 * Stem::kSpan>::from(values));
    }
  }
};

/// Any other layer's is copied straight to its place.
template <class P, class First>
struct ChainInput<P, First, false> {
  using Layer = HaloLayer<P, First>;
  const First first;

  DEVICE explicit ChainInput(const P& problem) : first(problem.first()) {}
  DEVICE void fetch(const TileCorner<typename P::Index>& tile) const {
    Layer::Input::template fetch<P::kThreads>(first, shared_address(Layer::halo()), tile.image, tile.top, tile.left);
  }
  DEVICE void deliver(const TileCorner<typename P::Index>&) const {}
};

/// Writes the first layer's results into the second's halo.
template <class Next, class First>
DEVICE void keep_in_halo(StripSums<First>& sums) {
  using Out = typename First::Out;
  using Values = Packed<Out, First::kLanes>;
  sums.finish([&](int band, int half, int piece, const Values& values, bool real) {
    char* const pixel = Next::halo() + (sums.share.pixels.y[half] + band) * Next::kLineBytes +
                        Next::Input::offset_in_line(sums.share.pixels.x[half]) +
                        Next::Input::offset_in_pixel(sums.share.column_of(piece) * sizeof(Out));
    Values kept = {};
    if (real) kept = values;
    if (sums.share.pixels.own[band][half]) store_packed(reinterpret_cast<Out*>(pixel), kept);
  });
}

/// Takes the second layer's results through the 1x1. Its weights are packed for the order in which a thread has them.
template <class Third, class Second>
DEVICE void project_strip(const Third& third, StripSums<Second>& sums) {
  constexpr int kWords = Second::kLanes * sizeof(typename Second::Out) / 4, kPairs = Third::kColumns / 16;
  using Piece = Packed<u32, kWords>;
  u32 results[Second::kBands][Third::kSteps][4] = {};
  sums.finish([&](int band, int half, int piece, const auto& values, bool) {
    const Piece words = __builtin_bit_cast(Piece, values);
#pragma unroll
    for (int i = 0; i < kWords; ++i) {
      const int word = piece * kWords + i;
      results[band][word / 2][half + word % 2 * 2] = sums.share.has_column(piece) ? words.at[i] : 0;
    }
  });
  const auto* const weights = reinterpret_cast<const Packed<u32, 4>*>(dynamic_shared() + Third::kWeightsAt);
#pragma unroll 1
  for (int split = 0; split < Third::kSplits; ++split) {
    const StripShare<Third> share = {{third}, sums.share.pixels, split * Third::kColumns};
    StripSums<Third> projected(share, share.early_sides());
#pragma unroll
    for (int i = 0; i < Third::kSteps * kPairs; ++i) {
      const Packed<u32, 4> b = weights[(split * Third::kSteps * kPairs + i) * 32 + threadIdx.x % 32];
#pragma unroll
      for (int band = 0; band < Second::kBands; ++band) {
        u32(&a)[4] = results[band][i / kPairs];
        if constexpr (kSame<typename Third::Operand, f32>) round_to_tf32(a);
#pragma unroll
        for (int j = 0; j < 2; ++j)
          mma<typename Third::Operand>(projected.bands[band].sum + i % kPairs * 8 + 4 * j, a, b.at[2 * j],
                                       b.at[2 * j + 1]);
      }
    }
    projected.store();
  }
}

template <class P>
DEVICE void halo_chain(const P& problem) {
  using Index = typename P::Index;
  using First = typename P::First;
  using Second = typename P::Second;
  release_dependents();
#pragma unroll 4
  for (u32 byte = threadIdx.x * 16; byte < P::kStagedBytes; byte += P::kThreads * 16) {
    ChunkCopy copy;
    copy.begin(shared_address(dynamic_shared()) + byte, problem.weights() + byte, 16), copy.end();
  }
  const HaloLayer<P, First> first(problem.first(), problem.weights());
  const HaloLayer<P, Second> second(problem.second(), problem.weights());
  ChainInput<P, First> input(problem);

  const u32 tiles_across = divide_up(second.member.out_width(), Second::kTileWidth);
  const u32 tiles_down = divide_up(second.member.out_height(), Second::kTileHeight);
  const Index tiles = problem.images() * tiles_down * tiles_across;
  const auto tile_at = [&](Index count) -> TileCorner<Index> {
    const typename P::Unsigned index = problem.in_order(count, tiles);
    return {Index(index / (tiles_down * tiles_across)), int(index / tiles_across % tiles_down * Second::kTileHeight),
            int(index % tiles_across * Second::kTileWidth)};
  };
  const auto halo_of = [&](const TileCorner<Index>& tile) -> TileCorner<Index> {
    return {tile.image, int(tile.top * Second::kStrideY - second.member.pad_top()),
            int(tile.left * Second::kStrideX - second.member.pad_left())};
  };

  // The first turn only fetches. So all that the turns share is worked out before the dependencies have ended.
  TileCorner<Index> tile = {};
  bool has_tile = false;
#pragma unroll 1
  for (Index count = blockIdx.x;; count += gridDim.x) {
    const bool has_next = count < tiles;
    const TileCorner<Index> next = tile_at(count);
    typename HaloLayer<P, Second>::EarlySides sides = {};
    const auto make_second_halo = [&] {
      first.for_each_strip(halo_of(tile), first.first_sides(halo_of(tile)),
                           [](StripSums<First>& sums) { keep_in_halo<HaloLayer<P, Second>>(sums); });
      // Loads return in order, so these go ahead of the next tile's.
      sides = second.first_sides(tile);
      __syncthreads();  // The second halo is written, and every warp has finished with the first.
    };
    if (has_tile) {
      input.deliver(halo_of(tile));
      ChunkCopy::close_group();
      ChunkCopy::wait_for_groups<0>();
      __syncthreads();  // The first halo and the weights are there, and every warp has finished with the second halo.
      if constexpr (!First::kStem) make_second_halo();
    } else {
      wait_for_dependencies();
    }
    if (has_next) input.fetch(halo_of(next));
    if (has_tile) {
      if constexpr (First::kStem) make_second_halo();
      second.for_each_strip(tile, sides, [&](StripSums<Second>& sums) {
        if constexpr (P::kProjects)
          project_strip(problem.third(), sums);
        else
          sums.store();
      });
    }
    if (!has_next) break;
    tile = next, has_tile = true;
  }
}

}  // namespace tenon::device
