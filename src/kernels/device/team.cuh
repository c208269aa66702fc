// Reductions across a team: the threads of a block that share one output.
#pragma once

#include "kernels/device/common.cuh"

namespace tenon::device {

/// With `kAdjacent` a team's threads are neighbours; otherwise neighbours belong to neighbouring teams.
template <int kThreads, int kSize, bool kAdjacent>
struct Team {
  static constexpr int kPerBlock = kThreads / kSize;
  static_assert(kThreads % kSize == 0 && (kSize & (kSize - 1)) == 0);

  static DEVICE int member() { return kAdjacent ? threadIdx.x % kSize : threadIdx.x / kPerBlock; }
  static DEVICE int in_block() { return kAdjacent ? threadIdx.x / kSize : threadIdx.x % kPerBlock; }

  /// Gives the same totals to every member, or with kForFirst at least to the first. All threads of the block call it.
  template <bool kForFirst = false, class T, int kCount, class Combine>
  static DEVICE void reduce(Vec<T, kCount>& values, Combine combine) {
#ifdef __CUDA_ARCH__
    constexpr int kApart = kAdjacent ? 1 : kPerBlock;
    constexpr int kInWarp = lesser(kSize, greater(1, 32 / kApart));
#pragma unroll
    for (int step = 1; step < kInWarp; step *= 2)
#pragma unroll
      for (T& value : values.at) value = combine(value, static_cast<T>(__shfl_xor_sync(~0U, value, step * kApart)));
    if constexpr (kInWarp < kSize) {
      __shared__ T parts[kCount][kSize / kInWarp][kPerBlock];
      __syncthreads();  // An earlier call has finished reading `parts`.
      if (member() % kInWarp == 0)
#pragma unroll
        for (int i = 0; i < kCount; ++i) parts[i][member() / kInWarp][in_block()] = values.at[i];
      __syncthreads();  // All parts are written.
      if (kForFirst && member() > 0) return;
#pragma unroll
      for (int i = 0; i < kCount; ++i) values.at[i] = parts[i][0][in_block()];
#pragma unroll(kCount == 1 ? 8 : 2)
      for (int part = 1; part < kSize / kInWarp; ++part)
#pragma unroll
        for (int i = 0; i < kCount; ++i) values.at[i] = combine(values.at[i], parts[i][part][in_block()]);
    }
#else
    static_assert(kSize == 1, "threads cannot cooperate on the host");
#endif
  }
};

}  // namespace tenon::device
