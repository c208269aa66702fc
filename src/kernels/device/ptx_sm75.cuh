// The instructions of the portable kernels, from sm_75 on.
#pragma once

#include "kernels/device/common.cuh"

namespace tenon::device {

DEVICE char* dynamic_shared() {
  extern __shared__ __align__(1024) char shared[];
  return shared;
}

DEVICE u32 shared_address(const void* pointer) { return static_cast<u32>(__cvta_generic_to_shared(pointer)); }

/// From the engine's constants, past the L1 cache. It stays on its side of `wait_for_dependencies`.
DEVICE Packed<u32, 4> load_once(const Packed<u32, 4>* from) {
  Packed<u32, 4> words;
  asm volatile("ld.global.nc.L1::no_allocate.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(words.at[0]), "=r"(words.at[1]), "=r"(words.at[2]), "=r"(words.at[3])
               : "l"(from));
  return words;
}

/// Brings this block's share of a later kernel's weights into the L2 cache. One thread of each block calls it, on
/// Hopper.
template <class P>
DEVICE void prefetch_next_weights(const P& problem) {
  const u32 share = divide_up(problem.next_weight_bytes() / 256, gridDim.x) * 256, start = blockIdx.x * share;
  if (start >= problem.next_weight_bytes()) return;
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(problem.next_weights() + start),
               "r"(lesser(share, problem.next_weight_bytes() - start)));
}

/// (bits & mask) | rest, in one instruction.
DEVICE u32 masked_into(u32 bits, u32 mask, u32 rest) {
  asm("lop3.b32 %0, %1, %2, %3, 234;" : "=r"(bits) : "r"(bits), "r"(mask), "r"(rest));
  return bits;
}

// Of two pairs of float16.
DEVICE u32 subtract_halves(u32 a, u32 b) {
  asm("sub.rn.f16x2 %0, %1, %2;" : "=r"(a) : "r"(a), "r"(b));
  return a;
}
DEVICE u32 multiply_add_halves(u32 a, u32 b, u32 c) {
  asm("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(a) : "r"(a), "r"(b), "r"(c));
  return a;
}
DEVICE u32 multiply_halves(u32 a, u32 b) {
  asm("mul.rn.f16x2 %0, %1, %2;" : "=r"(a) : "r"(a), "r"(b));
  return a;
}

/// Four 8x16-byte matrices; each group of eight lanes gives one matrix's row addresses.
DEVICE void load_matrices(u32 (&to)[4], u32 address) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(address)
               : "memory");
}

DEVICE void load_matrices_transposed(u32 (&to)[4], u32 address) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(address)
               : "memory");
}

/// The tensor cores would otherwise truncate. Before sm_80 they have no tf32.
DEVICE void round_to_tf32(u32 (&values)[4]) {
#if __CUDA_ARCH__ >= 800
#pragma unroll
  for (u32& value : values) asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(value) : "f"(__uint_as_float(value)));
#endif
}

/// sum[16x8] += a[16x8] * b[8x8], in float16.
DEVICE void mma_of_eight(float* sum, u32 a0, u32 a1, u32 b) {
  asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
      : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
      : "r"(a0), "r"(a1), "r"(b));
}

/// sum[16x8] += a[16 x 32 bytes] * b[8 x 32 bytes].
template <class T>
DEVICE void mma(float* sum, const u32 (&a)[4], u32 b0, u32 b1) {
#if __CUDA_ARCH__ >= 800
#define TENON_MMA(form)                                                                           \
  asm("mma.sync.aligned." form " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])                                    \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
  if constexpr (kSame<T, f16>) TENON_MMA("m16n8k16.row.col.f32.f16.f16.f32");
  if constexpr (kSame<T, bf16>) TENON_MMA("m16n8k16.row.col.f32.bf16.bf16.f32");
  if constexpr (kSame<T, f32>) TENON_MMA("m16n8k8.row.col.f32.tf32.tf32.f32");
#if __CUDA_ARCH__ >= 890
  if constexpr (kSame<T, f8>) TENON_MMA("m16n8k32.row.col.f32.e4m3.e4m3.f32");
#else
  static_assert(!kSame<T, f8>, "float8 products need sm_89");
#endif
#undef TENON_MMA
#else
  static_assert(kSame<T, f16>, "sm_75 multiplies only float16");
#pragma unroll
  for (int half = 0; half < 2; ++half) mma_of_eight(sum, a[2 * half], a[2 * half + 1], half == 0 ? b0 : b1);
#endif
}

/// The same for an `a` of int8 or uint8, and a `b` of int8.
template <class T>
DEVICE void mma(i32* sum, const u32 (&a)[4], u32 b0, u32 b1) {
#if __CUDA_ARCH__ >= 800
#define TENON_MMA(type)                                        \
  asm("mma.sync.aligned.m16n8k32.row.col.s32." type            \
      ".s8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, " \
      "{%0, %1, %2, %3};"                                      \
      : "+r"(sum[0]), "+r"(sum[1]), "+r"(sum[2]), "+r"(sum[3]) \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
#else
#define TENON_MMA(type)                                                                                               \
  _Pragma("unroll") for (int i = 0; i < 4; ++i) asm("mma.sync.aligned.m8n8k16.row.col.s32." type                      \
                                                    ".s8.s32 {%0, %1}, {%2}, {%3}, {%0, %1};" : "+r"(sum[i % 2 * 2]), \
                                                    "+r"(sum[i % 2 * 2 + 1]) : "r"(a[i]), "r"(i < 2 ? b0 : b1))
#endif
  if constexpr (kSame<T, i8>) {
    TENON_MMA("s8");
  } else {
    TENON_MMA("u8");
  }
#undef TENON_MMA
}

/// Sixteen bytes on their way to shared memory: the first `bytes` from global memory, the rest zero. From sm_80 the
/// copy bypasses registers; before it, `begin` loads and `end` stores, so that work between them hides the latency.
struct ChunkCopy {
#if __CUDA_ARCH__ >= 800
  DEVICE void begin(u32 to, const void* from, int bytes) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(bytes) : "memory");
  }
  DEVICE void end() const {}
  static DEVICE void close_group() { asm volatile("cp.async.commit_group;" ::: "memory"); }
  template <int kPending>
  static DEVICE void wait_for_groups() {
    asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
  }
#else
  u32 address;
  Packed<u32, 4> words;

  DEVICE void begin(u32 to, const void* from, int bytes) {
    address = to;
    words = {};
    if (bytes == 16) {
      words = load_packed<4>(static_cast<const u32*>(from));
    } else if (bytes > 0) {
#pragma unroll
      for (int i = 0; i < 15; ++i)
        if (i < bytes) words.at[i / 4] |= u32{static_cast<const u8*>(from)[i]} << i % 4 * 8;
    }
  }
  DEVICE void end() const {
    asm volatile("st.shared.v4.u32 [%0], {%1, %2, %3, %4};" ::"r"(address), "r"(words.at[0]), "r"(words.at[1]),
                 "r"(words.at[2]), "r"(words.at[3])
                 : "memory");
  }
  static DEVICE void close_group() {}
  template <int kPending>
  static DEVICE void wait_for_groups() {}
#endif
};

}  // namespace tenon::device
