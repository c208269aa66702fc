// One layer of halo_chain.cuh: its sums for a tile whose input is in shared memory, and their way through its epilogue.
//
// A tile of any width is cut into columns of kBands pixels. Sixteen of those, in reading order, are a strip, whose rows
// of the tensor cores' left operand are those columns. So a line that is in registers serves every tap above and below
// it, and a halo of 18 pixels wastes no more than its last strip. A warp takes kColumns channels of a strip at a time.
//
// halo_chain_weights.cpp packs the weights in the order in which the lanes read them.
#pragma once

#include "kernels/device/fragment.cuh"
#include "kernels/device/halo.cuh"

namespace tenon::device {

/// The first pixel of a tile, in one layer's output.
template <class Index>
struct TileCorner {
  Index image;
  int top, left;
};

/// A member of the group with its terms in shared memory, two floats for each channel. A scaled product has a bias and
/// a scale. Any other has each bias twice, as the sums lie, so that an instruction can start from where they are
/// loaded.
template <class Member>
struct WithTerms : Member {
  DEVICE const float* bias(typename Member::Index) const {
    return reinterpret_cast<const float*>(dynamic_shared() + Member::kTermsAt);
  }
};

/// The pixels that a thread has of a strip, in each half of each band.
template <class Index, int kBands>
struct StripPixels {
  int y[2], x[2];        ///< In the tile, of the first band.
  bool own[kBands][2];   ///< It lies in the tile.
  bool real[kBands][2];  ///< And in the image.
  Index row[kBands][2];  ///< Of the output, or else 0.
};

/// Where a thread's share of Member::kColumns channels of a strip lies.
template <class Member>
struct StripShare {
  using Sums = Fragment<WithTerms<Member>, Member::kColumns>;
  static constexpr int kBands = Member::kBands, kPieces = Sums::kPieces;
  /// With kEarlySides, the side inputs are read ahead of the products.
  using EarlySides = Vec<typename Sums::AllSides, Member::kEarlySides ? kBands : 1>;

  const WithTerms<Member> member;
  const StripPixels<typename Member::Index, kBands> pixels;
  const int first_column;

  DEVICE int column_of(int piece) const { return first_column + Sums::column_of(piece * Member::kLanes); }
  DEVICE bool has_column(int piece) const { return !Member::kRaggedColumns || column_of(piece) < member.columns(); }
  DEVICE typename Member::At position(int band, int half, int piece) const {
    return {0, pixels.row[band][half], has_column(piece) ? column_of(piece) : 0};
  }
  DEVICE typename Sums::AllSides sides_of(int band) const {
    typename Sums::AllSides sides;
#pragma unroll
    for (int i = 0; i < 2 * kPieces; ++i) sides.of[i % 2][i / 2] = member.load_sides(position(band, i % 2, i / 2));
    return sides;
  }
  DEVICE EarlySides early_sides() const {
    EarlySides sides = {};
    if constexpr (Member::kEarlySides)
#pragma unroll
      for (int band = 0; band < kBands; ++band) sides.at[band] = sides_of(band);
    return sides;
  }
};

template <class Member>
struct StripSums {
  using Share = StripShare<Member>;
  using Sums = typename Share::Sums;
  static constexpr int kBands = Member::kBands;

  const Share& share;
  const typename Share::EarlySides early;
  Sums bands[kBands];

  DEVICE StripSums(const Share& share, const typename Share::EarlySides& early) : share(share), early(early) {
#pragma unroll
    for (int first = 0; first < Member::kColumns / 2; first += 4) {
      Packed<typename Sums::Sum, 4> start = {};
      if constexpr (!Member::kScaled)
        start = load_packed<4>(share.member.bias(0) + 2 * share.first_column + threadIdx.x % 4 * 4 + 4 * first);
#pragma unroll
      for (int i = 0; i < 4 * kBands; ++i) bands[i / 4].sum[first + i % 4] = start.at[i % 4];
    }
  }

  /// Calls `use(band, half, piece, the epilogue's values, whether they are real)`.
  template <class Use>
  DEVICE void finish(Use use) {
    Sums::scale(bands, share.member, 0, share.first_column);
#pragma unroll
    for (int band = 0; band < kBands; ++band) {
      const auto sides = Member::kEarlySides ? early.at[Member::kEarlySides ? band : 0] : share.sides_of(band);
#pragma unroll
      for (int i = 0; i < 2 * Sums::kPieces; ++i) {
        const int half = i % 2, piece = i / 2;
        const bool real = share.pixels.real[band][half] && share.has_column(piece);
        const auto at = share.position(band, half, piece);
        use(band, half, piece, share.member.finish(at, sides.of[half][piece], bands[band].result(half, piece), real),
            real);
      }
    }
  }

  DEVICE void store() {
    finish([&](int band, int half, int piece, const auto& values, bool real) {
      if (real) share.member.store(share.position(band, half, piece), values);
    });
  }
};

template <class P, class Member>
struct HaloLayer {
  using Index = typename P::Index;
  using Words = Packed<u32, 4>;
  using Strip = StripSums<Member>;
  using Sums = typename Strip::Sums;
  using EarlySides = typename StripShare<Member>::EarlySides;
  using Input = Halo<Member, Member::kPixelBytes, Member::kLineBytes, Member::kChunkBytes>;

  static constexpr int kBands = Member::kBands, kPairs = Member::kColumns / 16, kDown = Member::kFilterHeight;
  static constexpr int kLineBytes = Member::kLineBytes;
  static constexpr int kPlaces = divide_up(Member::kTileHeight, kBands) * Member::kTileWidth;
  static constexpr int kStrips = divide_up(kPlaces, 16), kStripsAtOnce = P::kThreads / 32 / Member::kSplits;
  /// The right operands of one warp's channels, two in each.
  static constexpr int kFragments = Member::kSteps * kDown * kPairs;
  static_assert(P::kThreads / 32 % Member::kSplits == 0);

  struct Place {
    int y, x;
  };

  const Member member;
  const int lane = threadIdx.x % 32, split = threadIdx.x / 32 % Member::kSplits;
  Words held[Member::kHeld ? kFragments : 1];

  /// With kHeld a warp keeps its weights in registers, for all of the block's tiles.
  DEVICE HaloLayer(const Member& member, const u8* weights) : member(member) {
    if constexpr (Member::kHeld)
#pragma unroll
      for (int i = 0; i < kFragments; ++i) held[i] = load_once(own_weights(weights) + 32 * i);
  }

  DEVICE const Words* own_weights(const void* all) const {
    return static_cast<const Words*>(all) + (Member::kWeightsAt / 16 + 32 * kFragments * split + lane);
  }
  static DEVICE char* halo() { return dynamic_shared() + Member::kHaloAt; }
  static DEVICE Place place_at(u32 index) {
    if constexpr (kPlaces % 16 != 0) index = lesser<u32>(index, kPlaces - 1);
    return {int(index / Member::kTileWidth * kBands), int(index % Member::kTileWidth)};
  }
  /// Where the first tap of a pixel of the tile lies, if neighbours' are `step_bytes` apart.
  static DEVICE const char* window_of(int y, int x, int step_bytes) {
    return halo() + (y * Member::kStrideY * Member::kLineBytes + x * step_bytes);
  }

  DEVICE StripShare<Member> share_of(const TileCorner<Index>& tile, int strip) const {
    StripPixels<Index, kBands> pixels;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int index = strip * 16 + Sums::row_of(half);
      const Place place = place_at(index);
      const int y = tile.top + place.y, x = tile.left + place.x;
      const auto first = (typename P::Unsigned(tile.image) * member.out_height() + y) * member.out_width() + x;
      pixels.y[half] = place.y, pixels.x[half] = place.x;
#pragma unroll
      for (int band = 0; band < kBands; ++band) {
        constexpr int kWholeBands = (Member::kTileHeight - 1) % kBands + 1;
        const bool own =
            (kPlaces % 16 == 0 || index < kPlaces) && (band < kWholeBands || place.y + band < Member::kTileHeight);
        const bool real = own & (u32(x) < u32(member.out_width())) & (u32(y + band) < u32(member.out_height()));
        pixels.own[band][half] = own, pixels.real[band][half] = real;
        pixels.row[band][half] = real ? Index(first + band * member.out_width()) : 0;
      }
    }
    return {{member}, pixels, split * Member::kColumns};
  }

  static DEVICE int first_strip() { return threadIdx.x / 32 / Member::kSplits; }
  DEVICE EarlySides first_sides(const TileCorner<Index>& tile) const {
    return share_of(tile, first_strip()).early_sides();
  }

  /// `load(a, step, line)` gives a left operand.
  template <class Load>
  DEVICE void multiply(Strip& sums, Load load) const {
#pragma unroll
    for (int step = 0; step < Member::kSteps; ++step) {
      u32 b[kDown][kPairs][4];
#pragma unroll
      for (int i = 0; i < kDown * kPairs; ++i) {
        const int fragment = step * kDown * kPairs + i;
        Words words;
        if constexpr (Member::kHeld)
          words = held[fragment];
        else
          words = own_weights(dynamic_shared())[32 * fragment];
#pragma unroll
        for (int j = 0; j < 4; ++j) b[i / kPairs][i % kPairs][j] = words.at[j];
      }
      multiply_lines<Member>(sums.bands, b, [&](u32(&a)[4], int line) { load(a, step, line); });
    }
  }

  /// A step is 32 bytes of one tap's channels.
  DEVICE void sum_dense(Strip& sums, int strip) const {
    constexpr int kOfTap = Member::kSteps / Member::kFilterWidth;
    const Place place = place_at(strip * 16 + lane % 16);
    const u32 window =
        shared_address(window_of(place.y, place.x, Member::kPixelBytes)) + lane / 16 * Member::kChunkBytes;
    multiply(sums, [&](u32(&a)[4], int step, int line) {
      load_matrices(a, window + line * Member::kLineBytes + Input::offset_in_line(step / kOfTap * Member::kDilationX) +
                           step % kOfTap * 2 * Member::kChunkBytes);
    });
  }

  /// A stem's halo has four channels a pixel, in the image's order. A step is 32 bytes of taps across, of which the
  /// first kShift and the last few are spare.
  DEVICE void sum_stem(Strip& sums, int strip) const {
    constexpr int kPixel = Member::kPixelBytes, kTapsInHalf = 16 / kPixel, kTapBytes = Member::kDilationX * kPixel;
    constexpr int kApart = Member::kStrideX * kPixel, kHalfBytes = kTapsInHalf * kTapBytes;
    const int tap = lane % 4 * 4 / kPixel;
    const Place place = place_at(strip * 16 + lane % 16);
    const u32 window = shared_address(window_of(place.y, place.x, kApart)) + lane / 16 * kHalfBytes;
    multiply(sums, [&](u32(&a)[4], int step, int line) {
      const int offset = line * kLineBytes + step * 2 * kHalfBytes;
      if constexpr (kApart % 16 == 0 && (kTapsInHalf == 1 || Member::kDilationX == 1)) {
        load_matrices(a, window + offset);
      } else {
#pragma unroll
        for (int i = 0; i < 4; ++i)
          a[i] =
              *reinterpret_cast<const u32*>(window_of(sums.share.pixels.y[i % 2], sums.share.pixels.x[i % 2], kApart) +
                                            (tap * kTapBytes + lane % 4 * 4 % kPixel) + offset + i / 2 * kHalfBytes);
      }
      // Spare taps have zero weights, and need zero pixels too, or they would turn an infinity into NaN.
#pragma unroll
      for (int i = 0; i < 4; ++i)
        if (u32((2 * step + i / 2) * kTapsInHalf + tap - Member::kShift) >= Member::kFilterWidth) a[i] = 0;
    });
  }

  /// In float32 and channel by channel, with weights that are [tap, channel].
  DEVICE void sum_depthwise(Strip& sums) const {
    using In = typename Member::In;
    constexpr int kRun = Member::kRun, kRuns = Member::kColumns / 4 / kRun;
#pragma unroll
    for (int i = 0; i < Member::kFilterWidth * kRuns; ++i) {
      const int across = i / kRuns, first = i % kRuns * kRun, column = sums.share.first_column + Sums::column_of(first);
      Packed<float, kRun> taps[kDown];
#pragma unroll
      for (int down = 0; down < kDown; ++down)
        taps[down] = load_packed<kRun>(reinterpret_cast<const float*>(dynamic_shared() + Member::kWeightsAt) + column +
                                       (down * Member::kFilterWidth + across) * Member::kSplits * Member::kColumns);
#pragma unroll
      for (int j = 0; j < 2 * kLinesOfBands<Member>; ++j) {
        const int line = j / 2, half = j % 2;
        const char* const pixel = window_of(sums.share.pixels.y[half], sums.share.pixels.x[half], Member::kPixelBytes) +
                                  line * Member::kLineBytes + Input::offset_in_line(across * Member::kDilationX);
        const Packed<In, kRun> values =
            load_packed<kRun>(reinterpret_cast<const In*>(pixel + Input::offset_in_pixel(column * sizeof(In))));
#pragma unroll
        for (int down = 0; down < kDown; ++down) {
          const int above = line - down * Member::kDilationY, band = above / Member::kStrideY;
          if (above < 0 || above % Member::kStrideY != 0 || band >= kBands) continue;
#pragma unroll
          for (int k = 0; k < kRun; ++k) {
            float& sum = sums.bands[band].sum[Sums::register_of(half, first + k)];
            sum = ::fmaf(convert<f32>(values.get(k)), taps[down].at[k], sum);
          }
        }
      }
    }
  }

  /// Calls `use(sums)` for each of this warp's strips. It starts with the `first_sides`.
  template <class Use>
  DEVICE void for_each_strip(const TileCorner<Index>& tile, EarlySides sides, Use use) const {
#pragma unroll 1
    for (int first = 0; first < kStrips; first += kStripsAtOnce) {
      const int strip = first + first_strip();
      if (kStrips % kStripsAtOnce != 0 && strip >= kStrips) break;
      const StripShare<Member> share = share_of(tile, strip);
      if (first > 0) sides = share.early_sides();
      Strip sums(share, sides);
      if constexpr (Member::kStem)
        sum_stem(sums, strip);
      else if constexpr (Member::kDepthwise)
        sum_depthwise(sums);
      else
        sum_dense(sums, strip);
      use(sums);
    }
  }
};

}  // namespace tenon::device
