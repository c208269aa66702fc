// Products of 8-bit integers that are 16 deep, for a kernel that has only so many channels at a time.
#pragma once

#include "kernels/device/common.cuh"

namespace tenon::device {

/// Two 8x16-byte matrices, whose rows' addresses come from the first 16 lanes.
DEVICE void load_two_matrices(u32& first, u32& second, u32 address) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%0, %1}, [%2];"
               : "=r"(first), "=r"(second)
               : "r"(address)
               : "memory");
}

/// sum[16x8] += a[16x16] * b[8x16], for an `a` of int8 or uint8 and a `b` of int8.
template <class T>
DEVICE void mma_of_sixteen(i32* sum, u32 a0, u32 a1, u32 b) {
#if __CUDA_ARCH__ >= 800
#define TENON_MMA(type)                                                                                           \
  asm("mma.sync.aligned.m16n8k16.row.col.s32." type ".s8.s32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};" \
      : "+r"(sum[0]), "+r"(sum[1]), "+r"(sum[2]), "+r"(sum[3])                                                    \
      : "r"(a0), "r"(a1), "r"(b))
#else
#define TENON_MMA(type)                                                                                           \
  _Pragma("unroll") for (int i = 0; i < 2; ++i) asm("mma.sync.aligned.m8n8k16.row.col.s32." type                  \
                                                    ".s8.s32 {%0, %1}, {%2}, {%3}, {%0, %1};" : "+r"(sum[2 * i]), \
                                                    "+r"(sum[2 * i + 1]) : "r"(i == 0 ? a0 : a1), "r"(b))
#endif
  if constexpr (kSame<T, i8>) {
    TENON_MMA("s8");
  } else {
    TENON_MMA("u8");
  }
#undef TENON_MMA
}

}  // namespace tenon::device
