// y = project(depthwise(expand(x))), where expand and project are 1x1 convolutions and each of the three has its own
// epilogue: an inverted residual, whose wide hidden tensors never reach memory. Either 1x1 may be missing. Each of
// the three multiplies float16, or 8-bit integers if it is scaled, on mma.sync, with the channels last.
//
// A block makes kTileHeight by kTileWidth pixels, and goes through the hidden channels in slices of kParts parts of 16.
// While it takes one slice through the depthwise filter and the projection, it makes the next one's halo in shared
// memory, as planes of 16 bytes a pixel. Warps split the rows kWarpsM ways and a slice's parts kWarpsK ways.
//
// The depthwise filter runs on the tensor cores too, as a diagonal matrix for each tap. That takes a quarter of the
// instructions that converting and multiplying one by one would, and leaves its sums laid out as the projection's left
// operand. An infinity in one channel turns the seven beside it into NaN, but a 1x1 mixes those channels in any case.
//
// separable_weights.cpp packs each part's weights in the order in which the lanes read them.
#pragma once

#include "kernels/device/narrow_mma.cuh"
#include "kernels/device/product_tail.cuh"
#include "kernels/device/ptx_sm75.cuh"
#include "kernels/device/split_depth.cuh"

namespace tenon::device {

template <class P>
struct SeparableBlock {
  using Index = typename P::Index;
  using Filter = typename P::Depthwise;
  using Words = Packed<u32, 4>;
  using Input = typename P::Input;
  using Hidden = typename P::Hidden;
  using Filtered = typename Filter::Out;
  /// A thread's share of the depthwise filter's results for one band, as a left operand.
  using Results = u32[2 * sizeof(Filtered)];

  static constexpr int kWarpsM = P::kTileHeight / P::kBands, kTaps = Filter::kFilterHeight * Filter::kFilterWidth;
  static constexpr int kHaloHeight = (P::kTileHeight - 1) * Filter::kStrideY + Filter::kFilterHeight;
  static constexpr int kHaloWidth = (P::kTileWidth - 1) * Filter::kStrideX + Filter::kFilterWidth;
  // A line of the halo is sorted by the remainder of x over the stride, so that one tap's pixels are neighbours.
  static constexpr int kPhaseWidth = divide_up(kHaloWidth, Filter::kStrideX),
                       kLinePixels = Filter::kStrideX * kPhaseWidth;
  static constexpr int kHaloBands = divide_up(kHaloHeight * kLinePixels, 16),
                       kOwnHaloBands = divide_up(kHaloBands, kWarpsM);
  static constexpr int kPlanes = sizeof(Hidden);  ///< Of a part.
  static constexpr int kPlaneBytes = kHaloBands * 256, kHaloBytes = kPlanes * P::kParts * kPlaneBytes;
  // A part's weights, in units of Words.
  static constexpr int kTapWords = divide_up(kTaps, 4);
  static constexpr int kBiasesAt = 32 * P::kDepthSteps, kTapsAt = kBiasesAt + 16,
                       kProjectionAt = kTapsAt + 8 * kTapWords;
  static constexpr int kSliceWords = P::kParts * (kProjectionAt + int(sizeof(Filtered)) * P::kColumns);
  static constexpr int kHalos = lesser(P::kSlices, 2), kWeightSlots = lesser(P::kSlices, 3);
  static_assert(P::kThreads == 32 * kWarpsM * P::kWarpsK && P::kParts % P::kWarpsK == 0 && P::kTileWidth <= 16);
  static_assert(kHalos * kHaloBytes + kWeightSlots * kSliceWords * 16 <= P::kSharedBytes);

  /// A pixel of the depthwise filter's input or output, moved inside the image if it is not `real`.
  struct Pixel {
    int y, x;
    bool real;
  };

  const P& problem;
  char* const shared;
  const Filter filter = problem.depthwise();
  const int lane = threadIdx.x % 32, quad = threadIdx.x % 4;
  const int warp_m = threadIdx.x / 32 % kWarpsM, warp_k = threadIdx.x / 32 / kWarpsM;
  const u32 tiles_across = divide_up(filter.out_width(), P::kTileWidth);
  const u32 tiles_down = divide_up(filter.out_height(), P::kTileHeight);
  const u32 tile = block_in_order(problem);
  const Index image = tile / (tiles_down * tiles_across);
  const int top = tile / tiles_across % tiles_down * P::kTileHeight, left = tile % tiles_across * P::kTileWidth;
  /// Without a projection to sum them, blocks share out the slices.
  const int first_slice = blockIdx.y * P::kSlices;

  DEVICE char* halo_of(int slice) const { return shared + slice % kHalos * kHaloBytes; }
  DEVICE Words* weights_of(int slice) const {
    return reinterpret_cast<Words*>(shared + kHalos * kHaloBytes) + slice % kWeightSlots * kSliceWords;
  }
  DEVICE const Words* weights_of(int slice, int part) const {
    return weights_of(slice) + part * (kSliceWords / P::kParts);
  }
  DEVICE Index first_channel(int slice, int part) const { return ((first_slice + slice) * P::kParts + part) * 16; }

  DEVICE Pixel halo_pixel(u32 place) const {
    const u32 line = place / kLinePixels,
              across = place % kPhaseWidth * Filter::kStrideX + place % kLinePixels / kPhaseWidth;
    const int y = top * Filter::kStrideY - filter.pad_top() + line,
              x = left * Filter::kStrideX - filter.pad_left() + across;
    const bool real =
        line < kHaloHeight && across < kHaloWidth && u32(y) < u32(filter.height()) && u32(x) < u32(filter.width());
    return {real ? y : 0, real ? x : 0, real};
  }
  /// The one that a thread has in half `i % 2` of its warp's band `i / 2` of the halo.
  DEVICE u32 own_place(int i) const { return (i / 2 * kWarpsM + warp_m) * 16 + i % 2 * 8 + lane / 4; }

  DEVICE void fetch_weights(int slice) const {
    const Words* const from = reinterpret_cast<const Words*>(problem.weights()) + (first_slice + slice) * kSliceWords;
#pragma unroll
    for (int first = 0; first < kSliceWords; first += P::kThreads) {
      const int i = first + threadIdx.x;
      ChunkCopy copy;
      if (i < kSliceWords) copy.begin(shared_address(weights_of(slice) + i), from + i, 16), copy.end();
    }
  }

  /// A member's bias for a thread's two channels in each eight, and then either its scale or the bias again. So an
  /// unscaled member's lie as its sums do, and the first instruction can take them from where they are loaded.
  struct Terms {
    Words of[2];

    DEVICE void start(float (&sums)[8]) const {
#pragma unroll
      for (int i = 0; i < 8; ++i) sums[i] = __uint_as_float(of[i / 4].at[i % 4]);
    }
    DEVICE void start(i32 (&sums)[8]) const {
#pragma unroll
      for (i32& sum : sums) sum = 0;
    }
    DEVICE float result(const float (&sums)[8], int i) const { return sums[i]; }
    DEVICE float result(const i32 (&sums)[8], int i) const {
      return ::fmaf(sums[i], __uint_as_float(of[i / 4].at[2 + i % 2]), __uint_as_float(of[i / 4].at[i % 2]));
    }
  };
  DEVICE Terms terms_at(const Words* first) const { return {{first[quad], first[4 + quad]}}; }

  /// Sends a thread's four channels of one pixel through a member's epilogue, and gives them in one word or two.
  template <class Member, class Sum>
  DEVICE auto finish(const Member& member, const Terms& terms, const Sum (&sums)[8], int half, Index row, Index channel,
                     bool real) const {
    constexpr int kLanes = Member::kLanes, kWords = sizeof(typename Member::Out);
    Vec<u32, kWords> words = {};
#pragma unroll
    for (int first = 0; first < 4; first += kLanes) {
      const typename P::At at = {0, row, channel + 4 * first + kLanes * quad};
      Vec<float, kLanes> values;
#pragma unroll
      for (int i = first; i < first + kLanes; ++i)
        values.at[i - first] = terms.result(sums, i / 2 * 4 + 2 * half + i % 2);
      const auto finished = member.finish(at, member.load_sides(at), values, real);
      if constexpr (kSame<Member, Filter> && P::kColumns == 0)
        if (real) member.store(at, finished);
      if constexpr (kWords == 2) {
#pragma unroll
        for (int i = 0; i < kLanes / 2; ++i) words.at[first / 2 + i] = finished.pairs[i];
      } else if constexpr (kLanes == 4) {
        words.at[0] = finished.quads[0];
      } else {
        words.at[0] |= u32{__builtin_bit_cast(u16, finished)} << 8 * first;
      }
    }
    return words;
  }

  /// The expansion's left operands, which stay in registers for all slices. A thread has 8 adjacent bytes of 32.
  struct Inputs {
    u32 of[kOwnHaloBands][greater(P::kDepthSteps, 1)][4];
    bool real[2 * kOwnHaloBands];
  };

  DEVICE Inputs load_inputs() const {
    Inputs inputs;
#pragma unroll
    for (int i = 0; i < 2 * kOwnHaloBands; ++i) {
      const Pixel pixel = halo_pixel(own_place(i));
      inputs.real[i] = pixel.real;
#pragma unroll
      for (int step = 0; step < P::kDepthSteps; ++step) {
        Packed<u32, 2> own = {};
        if (const int channel = (4 * step + quad) * (8 / sizeof(Input)); pixel.real && channel < P::kDepth)
          own = load_packed<2>(reinterpret_cast<const u32*>(problem.x(image, pixel.y, pixel.x) + channel));
        inputs.of[i / 2][step][i % 2] = own.at[0], inputs.of[i / 2][step][i % 2 + 2] = own.at[1];
      }
    }
    return inputs;
  }

  DEVICE u32& own_word(int slice, int part, int plane, u32 place) const {
    return *reinterpret_cast<u32*>(halo_of(slice) + (kPlanes * part + plane) * kPlaneBytes + place * 16 + quad * 4);
  }

  /// No slice writes the pixels outside the image, which are the filter's padding.
  DEVICE void clear_padding(const Inputs& inputs) const {
#pragma unroll
    for (int i = 0; i < 2 * kOwnHaloBands; ++i)
      if (!inputs.real[i] && own_place(i) < 16 * kHaloBands)
#pragma unroll
        for (int j = 0; j < kPlanes * kHalos * P::kParts / P::kWarpsK; ++j)
          own_word(j / kPlanes % kHalos, j / kPlanes / kHalos * P::kWarpsK + warp_k, j % kPlanes, own_place(i)) = 0;
  }

  DEVICE void expand(const Inputs& inputs, int slice, int part) const {
    const Words* const weights = weights_of(slice, part);
    Words b[P::kDepthSteps];
#pragma unroll
    for (int step = 0; step < P::kDepthSteps; ++step) b[step] = weights[32 * step + lane];
    const Terms terms = terms_at(weights + kBiasesAt);
#pragma unroll
    for (int band = 0; band < kOwnHaloBands; ++band) {
      if ((band + 1) * kWarpsM > kHaloBands && band * kWarpsM + warp_m >= kHaloBands) break;
      SumOf<Input> sums[8];
      terms.start(sums);
#pragma unroll
      for (int i = 0; i < 2 * P::kDepthSteps; ++i)
        mma<Input>(sums + i % 2 * 4, inputs.of[band][i / 2], b[i / 2].at[i % 2 * 2], b[i / 2].at[i % 2 * 2 + 1]);
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const u32 place = own_place(2 * band + half);
        const Pixel pixel = halo_pixel(place);
        const bool real = inputs.real[2 * band + half];
        const Index row = (image * filter.height() + pixel.y) * filter.width() + pixel.x;
        const auto words = finish(problem.expand(), terms, sums, half, row, first_channel(slice, part), real);
#pragma unroll
        for (int plane = 0; plane < kPlanes; ++plane)
          if (real) own_word(slice, part, plane, place) = words.at[plane];
      }
    }
  }

  /// With no expansion, the halo is the input's.
  DEVICE void fetch_halo(int slice) const {
    constexpr int kAllPlanes = kPlanes * P::kParts, kChunks = kHaloHeight * kLinePixels * kAllPlanes;
#pragma unroll
    for (int first = 0; first < kChunks; first += P::kThreads) {
      const u32 i = first + threadIdx.x, place = i / kAllPlanes, plane = i % kAllPlanes;
      if (i >= kChunks) break;
      const Pixel pixel = halo_pixel(place);
      ChunkCopy copy;
      copy.begin(shared_address(halo_of(slice) + plane * kPlaneBytes + place * 16),
                 problem.x(image, pixel.y, pixel.x) + first_channel(slice, 0) + 16 / kPlanes * plane,
                 pixel.real ? 16 : 0);
      copy.end();
    }
  }

  DEVICE void make_halo(const Inputs& inputs, int slice) const {
    if constexpr (P::kDepthSteps == 0) {
      fetch_halo(slice);
    } else {
#pragma unroll
      for (int part = 0; part < P::kParts; part += P::kWarpsK) expand(inputs, slice, part + warp_k);
    }
  }

  /// A line that is in registers serves every tap above and below it.
  DEVICE void convolve(SumOf<Hidden> (&sums)[P::kBands][8], int slice, int part) const {
    constexpr int kLines = (P::kBands - 1) * Filter::kStrideY + Filter::kFilterHeight;
    const Words* const weights = weights_of(slice, part);
    Words taps[kTapWords];
#pragma unroll
    for (int i = 0; i < kTapWords; ++i) taps[i] = weights[kTapsAt + lane / 4 * kTapWords + i];
    // A word has a tap's weight for each eight channels in its halves. These pick one for a lane on the diagonal, or
    // zeros. A thread's four bytes are two channels of the first eight, and then two of the second.
    const bool is_odd = lane / 4 % 2 != 0;
    const u32 first = lane / 8 != quad ? 0x4444 : kPlanes == 2 ? (is_odd ? 0x1044 : 0x4410) : is_odd ? 0x4404 : 0x4440;
    const u32 second = kPlanes == 2 ? first | 0x2222 : lane / 8 != quad ? 0x4444 : is_odd ? 0x2444 : 0x4244;
    const u32 pixels =
        shared_address(halo_of(slice)) + (kPlanes * part + lane / 16 % kPlanes) * kPlaneBytes +
        (warp_m * P::kBands * Filter::kStrideY * kLinePixels + lesser(lane % 16, P::kTileWidth - 1)) * 16;
#pragma unroll
    for (int across = 0; across < Filter::kFilterWidth; ++across) {
      u32 b[Filter::kFilterHeight][2];
#pragma unroll
      for (int i = 0; i < 2 * Filter::kFilterHeight; ++i) {
        const int tap = i / 2 * Filter::kFilterWidth + across;
        b[i / 2][i % 2] = __byte_perm(taps[tap / 4].at[tap % 4], 0, i % 2 == 0 ? first : second);
      }
#pragma unroll
      for (int line = 0; line < kLines; ++line) {
        u32 a[4];
        const u32 address =
            pixels + (line * kLinePixels + across % Filter::kStrideX * kPhaseWidth + across / Filter::kStrideX) * 16;
        if constexpr (kPlanes == 2)
          load_matrices(a, address);
        else
          load_two_matrices(a[0], a[1], address);
#pragma unroll
        for (int band = 0; band < P::kBands; ++band)
          if (const int down = line - band * Filter::kStrideY; down >= 0 && down < Filter::kFilterHeight) {
#pragma unroll
            for (int i = 0; i < 2; ++i) {
              if constexpr (kPlanes == 2)
                mma_of_eight(sums[band] + 4 * i, a[2 * i], a[2 * i + 1], b[down][i]);
              else
                mma_of_sixteen<Hidden>(sums[band] + 4 * i, a[0], a[1], b[down][i]);
            }
          }
      }
    }
  }

  DEVICE void filter_part(Results (&results)[P::kBands], int slice, int part) const {
    const Terms terms = terms_at(weights_of(slice, part) + kBiasesAt + 8);
    SumOf<Hidden> sums[P::kBands][8];
#pragma unroll
    for (auto& band : sums) terms.start(band);
    convolve(sums, slice, part);
#pragma unroll
    for (int i = 0; i < 2 * P::kBands; ++i) {
      const int y = top + warp_m * P::kBands + i / 2, across = i % 2 * 8 + lane / 4;
      const bool real = y < filter.out_height() && across < P::kTileWidth && left + across < filter.out_width();
      const Index row = real ? (image * filter.out_height() + y) * filter.out_width() + left + across : 0;
      const auto words = finish(filter, terms, sums[i / 2], i % 2, row, first_channel(slice, part), real);
#pragma unroll
      for (int word = 0; word < int(sizeof(Filtered)); ++word) results[i / 2][i % 2 + 2 * word] = words.at[word];
    }
  }

  /// Calls `use(results, the part's projection weights)` for each of this warp's parts.
  template <class Use>
  DEVICE void for_each_part(Use use) const {
#pragma unroll
    for (int slice = 0; slice < kHalos; ++slice) fetch_weights(slice);
    ChunkCopy::close_group();
    wait_for_dependencies();
    Inputs inputs;
    if constexpr (P::kDepthSteps > 0) {
      inputs = load_inputs();
      clear_padding(inputs);
      ChunkCopy::wait_for_groups<0>();
      __syncthreads();  // The first weights have arrived.
    }
    make_halo(inputs, 0);
#pragma unroll 1
    for (int slice = 0; slice < P::kSlices; ++slice) {
      ChunkCopy::close_group();
      ChunkCopy::wait_for_groups<0>();
      __syncthreads();  // This halo and the next weights are there, and every warp has finished with the slice before.
      if (slice + 2 < P::kSlices) fetch_weights(slice + 2);
      if (slice + 1 < P::kSlices) make_halo(inputs, slice + 1);
#pragma unroll
      for (int part = 0; part < P::kParts; part += P::kWarpsK) {
        Results results[P::kBands];
        filter_part(results, slice, part + warp_k);
        use(results, weights_of(slice, part + warp_k) + kProjectionAt);
      }
    }
  }

  template <class Projection>
  DEVICE void project(const Projection& projection) const {
    using Sums = Fragment<Projection, P::kColumns>;
    Sums sums[P::kBands];
#pragma unroll
    for (Sums& band : sums) warp_k == 0 ? band.start(projection, 0, 0) : band.clear();
    if (threadIdx.x < 32) Sums::prefetch_scales(projection, 0, 0);
    for_each_part([&](const Results(&results)[P::kBands], const Words* weights) {
#pragma unroll
      for (int pair = 0; pair < P::kColumns / 16; ++pair) {
        const auto b = reinterpret_cast<const Packed<u32, 2 * sizeof(Filtered)>*>(weights)[32 * pair + lane];
#pragma unroll
        for (int i = 0; i < 2 * P::kBands; ++i) {
          auto* const sum = sums[i / 2].sum + 8 * pair + i % 2 * 4;
          if constexpr (kSame<Filtered, f16>)
            mma<f16>(sum, results[i / 2], b.at[i % 2 * 2], b.at[i % 2 * 2 + 1]);
          else
            mma_of_sixteen<Filtered>(sum, results[i / 2][0], results[i / 2][1], b.at[i % 2]);
        }
      }
    });
    if constexpr (P::kWarpsK > 1) {
      __syncthreads();  // The halos and the weights are free to hold partial sums.
      if (!SplitDepth<Sums, P::kBands, P::kWarpsK, 32 * kWarpsM>::gather(sums, warp_k, shared)) return;
    }
    const int first_y = top + warp_m * P::kBands;
    const auto corner = [&](int band) {
      const Index line = (image * filter.out_height() + first_y + band) * filter.out_width();
      return Corner<Index>{0, line + left, 0, line + lesser<Index>(left + P::kTileWidth, filter.out_width())};
    };
    ProductTail<Sums, P::kBands>().store(projection, sums, corner, filter.out_height() - first_y);
  }
};

template <class P>
DEVICE void separable(const P& problem) {
  release_dependents();
  const SeparableBlock<P> block{problem, dynamic_shared()};
  if constexpr (P::kColumns > 0)
    block.project(problem.project());
  else
    block.for_each_part([](const auto&, const auto*) {});
}

}  // namespace tenon::device
