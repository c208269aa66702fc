// Global pooling, and one or two small products of each image's pooled channels: a classifier, or the gate of a
// squeeze-and-excite block. With kScales the kernel goes on to the map that applies the gate to the image.
//
// The input has its channels last. An image belongs to kChannelParts by kPixelParts blocks, which are one block unless
// they are a cluster (squeeze_cluster.cuh). A block keeps its slice of the channels throughout: it pools them,
// multiplies them by their rows of the first weights, makes their gates and scales them. So blocks exchange only
// partial sums. A lone product's columns are split over the grid's second axis.
#pragma once

#include "kernels/device/ptx_sm75.cuh"

namespace tenon::device {

/// Combines `part(member, column)` over kMembers, and calls `give(column, copy, total)` for each of kCopies. All
/// threads of the block call it.
template <int kThreads, int kColumns, int kMembers, int kCopies, class Part, class Combine, class Give>
DEVICE void combine_parts(Part part, Combine combine, Give give) {
  constexpr int kRoom = lesser(kThreads / kColumns, kMembers);
  constexpr int kTeam = kRoom >= 32 ? 32 : kRoom >= 16 ? 16 : kRoom >= 8 ? 8 : kRoom >= 4 ? 4 : kRoom >= 2 ? 2 : 1;
  const int member = threadIdx.x % kTeam;
#pragma unroll 1
  for (int first = 0; first < kColumns; first += kThreads / kTeam) {
    const int own = first + threadIdx.x / kTeam, column = lesser(own, kColumns - 1);
    auto total = part(member, column);
#pragma unroll 8
    for (int next = kTeam; next < kMembers; next += kTeam)
      if (next + member < kMembers) total = combine(total, part(next + member, column));
#pragma unroll
    for (int step = 1; step < kTeam; step *= 2) total = combine(total, __shfl_xor_sync(~0U, total, step));
    if (own < kColumns)
      for (int copy = member; copy < kCopies; copy += kTeam) give(column, copy, total);
  }
}

/// A block's share of a product of one row: L::kDepth by L::kColumns. Its weights are [line, column], where a line is
/// 16 bytes of depth.
template <class L, int kThreads>
struct RowProduct {
  using Sum = SumOf<typename L::Operand>;
  static constexpr int kPerLine = 16 / sizeof(typename L::Weight), kLines = divide_up(L::kDepth, kPerLine);
  static constexpr int kMembers = greater(1, lesser(kThreads / L::kColumns, kLines));
  using Line = Packed<typename L::Weight, kPerLine>;

  Line staged[L::kStaged ? kLines * L::kColumns : 1];
  Packed<Sum, kPerLine> row[kLines];
  float bias[L::kColumns], scale[L::kColumns];

  static DEVICE const Line* weights(const L& layer, int share) {
    return reinterpret_cast<const Line*>(layer.weights()) + share * kLines * L::kColumns;
  }

  /// Reads only constants. The weights have arrived after the next wait for copies and barrier.
  DEVICE void prepare(const L& layer, int share, int first_column) {
    if constexpr (L::kStaged)
#pragma unroll 4
      for (int i = threadIdx.x; i < kLines * L::kColumns; i += kThreads) {
        ChunkCopy copy;
        copy.begin(shared_address(staged + i), weights(layer, share) + i, 16), copy.end();
      }
    for (int i = threadIdx.x; i < kLines; i += kThreads) row[i] = {};
    for (int i = threadIdx.x; i < L::kColumns; i += kThreads) {
      bias[i] = layer.biases()[first_column + i];
      if constexpr (L::kScaled) scale[i] = layer.scales()[first_column + i];
    }
  }

  template <class T>
  DEVICE void set(int place, T value) {
    row[place / kPerLine].at[place % kPerLine] = static_cast<Sum>(value);
  }

  /// Calls `give(column, copy, sum)` as combine_parts does. `parts` has room for kThreads words, and for kColumns.
  template <int kCopies, class Give>
  DEVICE void multiply(const L& layer, int share, u32* parts, Give give) const {
    const Line* const lines = L::kStaged ? staged : weights(layer, share);
    for (int i = threadIdx.x; i < kMembers * L::kColumns; i += kThreads) {
      Sum sums[2] = {};
#pragma unroll 4
      for (int line = i / L::kColumns; line < kLines; line += kMembers) {
        const Line w = lines[line * L::kColumns + i % L::kColumns];
        const Packed<Sum, kPerLine> x = row[line];
#pragma unroll
        for (int k = 0; k < kPerLine; ++k) sums[k % 2] += static_cast<Sum>(w.get(k)) * x.at[k];
      }
      parts[i] = __builtin_bit_cast(u32, sums[0] + sums[1]);
    }
    __syncthreads();  // Each member's sums are written.
    combine_parts<kThreads, L::kColumns, kMembers, kCopies>(
        [&](int member, int column) { return __builtin_bit_cast(Sum, parts[member * L::kColumns + column]); },
        [](Sum a, Sum b) { return a + b; }, give);
  }

  DEVICE float result(int column, Sum sum) const {
    if constexpr (L::kScaled) return ::fmaf(sum, scale[column], bias[column]);
    return sum + bias[column];
  }
};

/// `Peers` are the blocks of an image. They `give` a word to the same place in one's shared memory, and `meet`.
template <class P, class Peers>
struct Squeeze {
  using Index = typename P::Index;
  using Pool = typename P::Pool;
  using First = RowProduct<typename P::First, P::kThreads>;
  using Second = RowProduct<typename P::Second, P::kThreads>;
  using Gate = typename P::Second::Out;
  static constexpr int kLanes = P::kChannelLanes, kSlice = P::First::kDepth, kVectors = kSlice / kLanes;
  static constexpr int kHidden = P::First::kColumns, kMembers = P::kThreads / kVectors;
  static constexpr int kStride = kMembers * P::kPixelParts, kPitch = P::kThreads + 1;
  static_assert(kSlice % kLanes == 0 && kMembers >= 1);

  struct Shared {
    First first;
    alignas(16) char second[P::kGates ? sizeof(Second) : 1];
    alignas(16) Gate gates[kSlice];
    u32 parts[greater(kLanes * kPitch, kHidden)];
    u32 pooled[P::kPixelParts][kSlice];
    u32 hidden[P::kChannelParts][kHidden];
  };
  static_assert(sizeof(Shared) <= P::kSharedBytes);

  const P& problem;
  Shared& shared = *reinterpret_cast<Shared*>(dynamic_shared());
  const Index image = blockIdx.x / (P::kChannelParts * P::kPixelParts);
  const int channel_part = blockIdx.x % P::kChannelParts, pixel_part = blockIdx.x / P::kChannelParts % P::kPixelParts;
  const int first_channel = channel_part * kSlice, first_hidden = blockIdx.y * kHidden;
  const int first_share = blockIdx.y * P::kChannelParts + channel_part;
  // A thread keeps one vector of channels, and strides over the pixels.
  const int in_slice = threadIdx.x % kVectors * kLanes, channel = first_channel + in_slice;
  const bool has_pixels = threadIdx.x < kMembers * kVectors && channel < P::kChannels;
  const Index first_pixel = pixel_part * kMembers + threadIdx.x / kVectors;

  DEVICE Second& second() const { return *reinterpret_cast<Second*>(shared.second); }

  template <class Member>
  DEVICE auto finish(const Member& member, int column, float result) const {
    const typename P::At at = {image, 0, column};
    return member.finish(at, member.load_sides(at), {result});
  }

  DEVICE void prepare() const {
    shared.first.prepare(problem.first(), first_share, first_hidden);
    if constexpr (P::kGates) second().prepare(problem.second(), channel_part, first_channel);
    ChunkCopy::close_group();
    if constexpr (P::kLooksAhead)
      if (threadIdx.x == 0 && blockIdx.y == 0) prefetch_next_weights(problem);
  }

  DEVICE void pool_own_pixels() const {
    Vec<float, kLanes> total;
#pragma unroll
    for (float& value : total.at) value = Pool::identity();
#pragma unroll 1
    for (Index pixel = first_pixel; has_pixels && pixel < problem.pixels(); pixel += P::kTogether * kStride) {
      decltype(problem.load_x(0, 0, 0)) x[P::kTogether] = {};
#pragma unroll
      for (int i = 0; i < P::kTogether; ++i)
        if (i * kStride < problem.pixels() - pixel) x[i] = problem.load_x(image, pixel + i * kStride, channel);
#pragma unroll
      for (int i = 0; i < P::kTogether; ++i)
        if (i * kStride < problem.pixels() - pixel)
#pragma unroll
          for (int lane = 0; lane < kLanes; ++lane)
            total.at[lane] = Pool::combine(total.at[lane], float_of(x[i], lane));
    }
#pragma unroll
    for (int lane = 0; lane < kLanes; ++lane)
      shared.parts[lane * kPitch + threadIdx.x] = __float_as_uint(total.at[lane]);
  }

  DEVICE void set_pooled(int place, float total) const {
    if (first_channel + place >= P::kChannels) return;
    if constexpr (Pool::kMean) total = scalar::divide(total, static_cast<float>(greater<Index>(problem.pixels(), 1)));
    shared.first.set(place, finish(problem.pool(), first_channel + place, total).get(0));
  }

  DEVICE void pool() const {
    pool_own_pixels();
    ChunkCopy::wait_for_groups<0>();
    __syncthreads();  // Each thread's totals are written, and so is all that `prepare` fetches or clears.
    combine_parts<P::kThreads, kSlice, kMembers, P::kPixelParts>(
        [&](int member, int place) {
          return __uint_as_float(shared.parts[place % kLanes * kPitch + member * kVectors + place / kLanes]);
        },
        [](float a, float b) { return Pool::combine(a, b); },
        [&](int place, int to, float total) {
          if constexpr (P::kPixelParts == 1)
            set_pooled(place, total);
          else
            Peers::give(&shared.pooled[pixel_part][place], to * P::kChannelParts + channel_part,
                        __float_as_uint(total));
        });
    if constexpr (P::kPixelParts > 1) {
      Peers::meet();
      for (int place = threadIdx.x; place < kSlice; place += P::kThreads) {
        float total = Pool::identity();
#pragma unroll
        for (const auto& part : shared.pooled) total = Pool::combine(total, __uint_as_float(part[place]));
        set_pooled(place, total);
      }
    }
  }

  DEVICE void set_hidden(int place, typename First::Sum sum) const {
    const int column = first_hidden + place;
    if (column >= P::kHiddenColumns) return;
    const auto value = finish(problem.first(), column, shared.first.result(place, sum));
    if constexpr (P::kGates)
      second().set(place, value.get(0));
    else if (pixel_part == 0)
      problem.first().store({image, 0, column}, value);
  }

  DEVICE void multiply_pooled() const {
    using Sum = typename First::Sum;
    // Only a gate needs the sums in every block.
    constexpr int kCopies = P::kGates ? P::kChannelParts : 1;
    __syncthreads();  // The pooled channels are written, and their parts have been read.
    shared.first.template multiply<kCopies>(
        problem.first(), first_share, shared.parts, [&](int place, int to, Sum sum) {
          if constexpr (P::kChannelParts == 1)
            set_hidden(place, sum);
          else
            Peers::give(&shared.hidden[channel_part][place], pixel_part * P::kChannelParts + to,
                        __builtin_bit_cast(u32, sum));
        });
    if constexpr (P::kChannelParts > 1) {
      Peers::meet();
      for (int place = threadIdx.x; channel_part < kCopies && place < kHidden; place += P::kThreads) {
        Sum sum = 0;
#pragma unroll
        for (const auto& part : shared.hidden) sum += __builtin_bit_cast(Sum, part[place]);
        set_hidden(place, sum);
      }
    }
  }

  DEVICE void make_gates() const {
    __syncthreads();  // The hidden row is written, and its parts have been read.
    second().template multiply<1>(
        problem.second(), channel_part, shared.parts, [&](int place, int, typename Second::Sum sum) {
          if (first_channel + place >= P::kChannels) return;
          const auto gate = finish(problem.second(), first_channel + place, second().result(place, sum));
          if constexpr (P::kScales)
            shared.gates[place] = gate.at[0];
          else if (pixel_part == 0)
            problem.second().store({image, 0, first_channel + place}, gate);
        });
  }

  DEVICE void scale() const {
    constexpr int kTogether = P::kScaledTogether;
    const auto map = problem.scale();
    __syncthreads();  // The gates are written.
    if (!has_pixels) return;
    const auto gates = load_packed<kLanes>(shared.gates + in_slice);
#pragma unroll 1
    for (Index pixel = first_pixel; pixel < problem.pixels(); pixel += kTogether * kStride) {
      const auto at = [&](int i) ->
          typename P::At { return {image, lesser<Index>(pixel + i * kStride, problem.pixels() - 1), channel}; };
      typename P::Scale::Sides sides[kTogether];
#pragma unroll
      for (int i = 0; i < kTogether; ++i) sides[i] = map.load_sides(at(i)), sides[i].staged = gates;
#pragma unroll
      for (int i = 0; i < kTogether; ++i)
        if (i * kStride < problem.pixels() - pixel) map.store(at(i), map.finish(at(i), sides[i], {}));
    }
  }

  DEVICE void run() const {
    pool();
    multiply_pooled();
    if constexpr (P::kGates) make_gates();
    if constexpr (P::kScales) scale();
  }
};

struct NoPeers {
  static DEVICE void give(u32*, int, u32) {}
  static DEVICE void meet() {}
};

template <class P>
DEVICE void squeeze(const P& problem) {
  static_assert(P::kChannelParts == 1 && P::kPixelParts == 1);
  release_dependents();
  const Squeeze<P, NoPeers> block{problem};
  block.prepare();
  wait_for_dependencies();
  block.run();
}

}  // namespace tenon::device
