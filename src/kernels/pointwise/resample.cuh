// y[image, channel, row, column] = epilogue(the sampled and normalised source pixel), as ir/resample_math.h computes
// it. A thread makes every channel of kLanes adjacent pixels, and stores them as one vector for each channel, or with
// channels last as that many vectors of interleaved elements.
#pragma once

#include "ir/resample_math.h"
#include "kernels/device/common.cuh"

namespace tenon::device {

namespace sampling = ::tenon::resample;

/// Four of the eight bytes of `low` and `high`, which the selector's hexadecimal digits number.
DEVICE u32 pick_bytes(u32 low, u32 high, u32 selector) {
#ifdef __CUDA_ARCH__
  u32 picked;
  asm("prmt.b32 %0, %1, %2, %3;" : "=r"(picked) : "r"(low), "r"(high), "r"(selector));
#else
  u32 picked = 0;
  for (int i = 0; i < 4; ++i) picked |= ((u64{high} << 32 | low) >> 8 * (selector >> 4 * i & 7) & 255) << 8 * i;
#endif
  return picked;
}

/// The two halves of `weights` times the two low bytes of `levels`, or the two high ones, summed.
template <bool kHigh>
DEVICE u32 weigh_pair(u32 weights, u32 levels) {
#ifdef __CUDA_ARCH__
  u32 sum;
  if constexpr (kHigh)
    asm("dp2a.hi.u32.u32 %0, %1, %2, %3;" : "=r"(sum) : "r"(weights), "r"(levels), "r"(0));
  else
    asm("dp2a.lo.u32.u32 %0, %1, %2, %3;" : "=r"(sum) : "r"(weights), "r"(levels), "r"(0));
  return sum;
#else
  return (weights & 0xFFFF) * sampling::level_of(levels, kHigh ? 2 : 0) +
         (weights >> 16) * sampling::level_of(levels, kHigh ? 3 : 1);
#endif
}

/// Each channel's weighted sum of the three-byte pixel at `address` and the next, from three aligned words.
DEVICE Vec<u32, 3> weigh_neighbours(u64 address, u32 weights) {
  const u32* words = sampling::at_address<u32>(address & ~3ULL);
  const u32 skipped = static_cast<u32>(address) & 3;
  const u32 first = words[0], second = words[1], third = skipped == 3 ? words[2] : 0;
  const u32 shift = 0x3210 + 0x1111 * skipped;
  const u32 low = pick_bytes(first, second, shift), high = pick_bytes(second, third, shift);
  const u32 two_channels = pick_bytes(low, high, 0x4130), last_channel = pick_bytes(low, high, 0x0052);
  return {{weigh_pair<false>(weights, two_channels), weigh_pair<true>(weights, two_channels),
           weigh_pair<false>(weights, last_channel)}};
}

/// `resize_linear` for RGB and BGR in under a third of the instructions, with all loads under way at once. It reads up
/// to six bytes beside a row, so it declines the image's first row and its last.
template <int kLanes>
DEVICE bool resize_quickly(const sampling::FrameDescriptor& frame, int x, int y, u32 (&pixels)[kLanes]) {
  if (frame.sampling != sampling::kResizeLinear) return false;
  const sampling::Between row = sampling::source_row(frame, y);
  if ((frame.format > sampling::kBgr) | (frame.channels == sampling::kLuma) | (frame.width < 2) | (row.first == 0) |
      (row.second() == frame.height - 1))
    return false;
  const u64 upper = frame.pixels + row.first * frame.pitch_bytes,
            lower = frame.pixels + row.second() * frame.pitch_bytes;
#pragma unroll
  for (int lane = 0; lane < kLanes; ++lane) {
    const sampling::Between column = sampling::source_column(frame, x + lane);
    const u32 weights = column.fraction << 16 | (sampling::kOne - column.fraction), offset = 3 * column.first;
    const Vec<u32, 3> above = weigh_neighbours(upper + offset, weights),
                      below = weigh_neighbours(lower + offset, weights);
    // Times four, which leaves each rounded level in its sum's highest byte.
    static_assert(2 * sampling::kFractionBits + 2 == 24);
    u32 sums[3];
#pragma unroll
    for (int c = 0; c < 3; ++c)
      sums[c] = above.at[c] * (4 * (sampling::kOne - row.fraction)) + below.at[c] * (4 * row.fraction) + (1U << 23);
    const u32 pixel = pick_bytes(pick_bytes(sums[0], sums[1], 0x0073), sums[2], 0x0710);
    pixels[lane] = (x + lane >= frame.left) & (x + lane < frame.right) ? pixel : frame.fill;
  }
  return true;
}

template <class P>
DEVICE void resample(const P& problem) {
  using Index = typename P::Index;
  using Result = typename P::Result;
  constexpr int kLanes = P::kLanes;
  release_dependents();
  const Index thread = thread_in_grid<P>();
  wait_for_dependencies();
  if (thread >= problem.count()) return;

  const Index height = problem.height(), threads_per_row = problem.width() / kLanes;
  const Index line = thread / threads_per_row, image = line / height;
  const int x = thread % threads_per_row * kLanes, y = line % height;
  const auto& frame = reinterpret_cast<const sampling::FrameDescriptor*>(problem.frames())[image];

  u32 pixels[kLanes] = {};
  // Here and above, `||` would make each field's load wait for the one before.
  if ((y < frame.top) | (y >= frame.bottom) | (x + kLanes <= frame.left) | (x >= frame.right)) {
#pragma unroll
    for (int lane = 0; lane < kLanes; ++lane) pixels[lane] = frame.fill;
  } else if (!resize_quickly(frame, x, y, pixels)) {
    // Too long to unroll. The pixels shift along, since an index that varies would move them out of registers.
#pragma unroll 1
    for (int lane = 0; lane < kLanes; ++lane) {
#pragma unroll
      for (int i = 0; i + 1 < kLanes; ++i) pixels[i] = pixels[i + 1];
      pixels[kLanes - 1] = sampling::sample(frame, x + lane, y, height);
    }
  }

  // All are made before any is stored, after which the descriptor would have to be read again.
  Vec<Result, kLanes> results[P::kChannels];
#pragma unroll
  for (int vector = 0; vector < P::kChannels; ++vector) {
    Vec<Result, kLanes>& result = results[vector];
#pragma unroll
    for (int lane = 0; lane < kLanes; ++lane) {
      const int element = vector * kLanes + lane;
      const float value = P::kChannelsLast
                              ? sampling::normalized(frame, pixels[element / P::kChannels], element % P::kChannels)
                              : sampling::normalized(frame, pixels[lane], vector);
      if constexpr (kSame<Result, u8>)
        result.at[lane] = sampling::to_byte(value);
      else
        result.at[lane] = value;
    }
  }
#pragma unroll
  for (int vector = 0; vector < P::kChannels; ++vector) {
    if constexpr (P::kChannelsLast)
      finish_and_store(problem, {image, y, x * P::kChannels + vector * kLanes}, results[vector]);
    else
      finish_and_store(problem, {image, vector * height + y, x}, results[vector]);
  }
}

}  // namespace tenon::device
