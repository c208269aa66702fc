// Hopper's warpgroup matrix instruction.
#pragma once

#include "kernels/device/ptx_sm90.cuh"

namespace tenon::device {

/// An operand in shared memory with k innermost, in rows of kRowBytes under the swizzle of that width.
template <int kRowBytes>
DEVICE u64 operand_at(u32 address) {
  constexpr u64 kSwizzle = kRowBytes == 128 ? 1 : kRowBytes == 64 ? 2 : 3;
  constexpr u64 kEightRows = 8 * kRowBytes / 16;
  return (address & 0x3FFFF) >> 4 | 1ULL << 16 | kEightRows << 32 | kSwizzle << 62;
}

/// A 16-bit operand with its columns innermost: slabs of 64 columns, `slab_bytes` apart, in which each k is one line
/// under the 128-byte swizzle.
DEVICE u64 turned_operand_at(u32 address, u64 slab_bytes) {
  return (address & 0x3FFFF) >> 4 | slab_bytes / 16 << 16 | 64ULL << 32 | 1ULL << 62;
}

/// An operand with no swizzle, whose rows start 16 bytes apart and so overlap: a window that slides along a line.
DEVICE u64 sliding_operand_at(u32 address) { return (address & 0x3FFFF) >> 4 | 1ULL << 16 | 8ULL << 32; }

/// One instruction's weights as codegen/core_matrices.h packs them.
DEVICE u64 core_matrices_at(u32 address) { return (address & 0x3FFFF) >> 4 | 8ULL << 16 | 16ULL << 32; }

/// As `operand_at`, where each eight rows are a line of an image that has kPitch of them. It may start at any row,
/// since the swizzle follows the address.
template <int kRowBytes, int kPitch>
DEVICE u64 patch_at(u32 address) {
  return operand_at<kRowBytes>(address) + ((u64{kPitch} - 8) * kRowBytes / 16 << 32);
}

DEVICE void wgmma_begin() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
DEVICE void wgmma_close_group() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int kPending>
DEVICE void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

/// Call it after a loop whose every turn gives `wgmma_held` the same operands. ptxas 12.1 to 13.0 may otherwise reuse
/// their registers within the loop, as if it had one turn. This reads them in stores that never happen, since their
/// grids have no third axis.
template <int kCount>
DEVICE void keep_held_until_here(const u32 (&held)[kCount][4]) {
#pragma unroll
  for (const auto& a : held)
    asm volatile(
        "{.reg .pred p; setp.ne.u32 p, %4, 0; @p st.volatile.shared.v4.u32 [%4], {%0, %1, %2, %3};}" ::"r"(a[0]),
        "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(blockIdx.z));
}

// The instruction names each of its registers, so there is one form per width.
// clang-format off
#define TENON_FOUR(c, i) c(sum[i]), c(sum[(i) + 1]), c(sum[(i) + 2]), c(sum[(i) + 3])
#define TENON_SUMS16(c) TENON_FOUR(c, 0), TENON_FOUR(c, 4)
#define TENON_SUMS32(c) TENON_SUMS16(c), TENON_FOUR(c, 8), TENON_FOUR(c, 12)
#define TENON_SUMS48(c) TENON_SUMS32(c), TENON_FOUR(c, 16), TENON_FOUR(c, 20)
#define TENON_SUMS64(c) TENON_SUMS48(c), TENON_FOUR(c, 24), TENON_FOUR(c, 28)
#define TENON_SUMS80(c) TENON_SUMS64(c), TENON_FOUR(c, 32), TENON_FOUR(c, 36)
#define TENON_SUMS96(c) TENON_SUMS80(c), TENON_FOUR(c, 40), TENON_FOUR(c, 44)
#define TENON_SUMS112(c) TENON_SUMS96(c), TENON_FOUR(c, 48), TENON_FOUR(c, 52)
#define TENON_SUMS120(c) TENON_SUMS112(c), TENON_FOUR(c, 56)
#define TENON_SUMS128(c) TENON_SUMS120(c), TENON_FOUR(c, 60)
#define TENON_SUMS144(c) TENON_SUMS128(c), TENON_FOUR(c, 64), TENON_FOUR(c, 68)
#define TENON_SUMS160(c) TENON_SUMS144(c), TENON_FOUR(c, 72), TENON_FOUR(c, 76)
#define TENON_SUMS176(c) TENON_SUMS160(c), TENON_FOUR(c, 80), TENON_FOUR(c, 84)
#define TENON_SUMS192(c) TENON_SUMS176(c), TENON_FOUR(c, 88), TENON_FOUR(c, 92)
#define TENON_SUMS208(c) TENON_SUMS192(c), TENON_FOUR(c, 96), TENON_FOUR(c, 100)
#define TENON_SUMS224(c) TENON_SUMS208(c), TENON_FOUR(c, 104), TENON_FOUR(c, 108)
#define TENON_SUMS240(c) TENON_SUMS224(c), TENON_FOUR(c, 112), TENON_FOUR(c, 116)
#define TENON_SUMS256(c) TENON_SUMS240(c), TENON_FOUR(c, 120), TENON_FOUR(c, 124)
#define TENON_NAMES16 "%0,%1,%2,%3,%4,%5,%6,%7"
#define TENON_NAMES32 TENON_NAMES16 ",%8,%9,%10,%11,%12,%13,%14,%15"
#define TENON_NAMES48 TENON_NAMES32 ",%16,%17,%18,%19,%20,%21,%22,%23"
#define TENON_NAMES64 TENON_NAMES48 ",%24,%25,%26,%27,%28,%29,%30,%31"
#define TENON_NAMES80 TENON_NAMES64 ",%32,%33,%34,%35,%36,%37,%38,%39"
#define TENON_NAMES96 TENON_NAMES80 ",%40,%41,%42,%43,%44,%45,%46,%47"
#define TENON_NAMES112 TENON_NAMES96 ",%48,%49,%50,%51,%52,%53,%54,%55"
#define TENON_NAMES120 TENON_NAMES112 ",%56,%57,%58,%59"
#define TENON_NAMES128 TENON_NAMES120 ",%60,%61,%62,%63"
#define TENON_NAMES144 TENON_NAMES128 ",%64,%65,%66,%67,%68,%69,%70,%71"
#define TENON_NAMES160 TENON_NAMES144 ",%72,%73,%74,%75,%76,%77,%78,%79"
#define TENON_NAMES176 TENON_NAMES160 ",%80,%81,%82,%83,%84,%85,%86,%87"
#define TENON_NAMES192 TENON_NAMES176 ",%88,%89,%90,%91,%92,%93,%94,%95"
#define TENON_NAMES208 TENON_NAMES192 ",%96,%97,%98,%99,%100,%101,%102,%103"
#define TENON_NAMES224 TENON_NAMES208 ",%104,%105,%106,%107,%108,%109,%110,%111"
#define TENON_NAMES240 TENON_NAMES224 ",%112,%113,%114,%115,%116,%117,%118,%119"
#define TENON_NAMES256 TENON_NAMES240 ",%120,%121,%122,%123,%124,%125,%126,%127"
#define TENON_FORM(n, constraint, operands, types, tail)                                              \
  asm volatile("wgmma.mma_async.sync.aligned.m64n" #n types " {" TENON_NAMES##n "}, " operands tail   \
               : TENON_SUMS##n(constraint) : "l"(a), "l"(b))
#define TENON_NARROW(n, operands, types)                                                              \
  if constexpr (kTurnedB) TENON_FORM(n, "+f", operands, types, ", 1, 1, 1, 0, 1;");                   \
  else if constexpr (!kAdds) TENON_FORM(n, "+f", operands, types, ", 0, 1, 1, 0, 0;");                \
  else TENON_FORM(n, "+f", operands, types, ", 1, 1, 1, 0, 0;")
#define TENON_WGMMA(n, operands)                                                                      \
  template <class T, bool kTurnedB, bool kAdds = true>                                                \
  DEVICE void wgmma(SumOf<T> (&sum)[(n) / 2], u64 a, u64 b) {                                         \
    static_assert(kAdds || (kIsNarrowFloat<T> && !kTurnedB));                                         \
    if constexpr (kSame<T, f16>) { TENON_NARROW(n, operands, "k16.f32.f16.f16"); }                    \
    if constexpr (kSame<T, bf16>) { TENON_NARROW(n, operands, "k16.f32.bf16.bf16"); }                 \
    if constexpr (kSame<T, f32>) TENON_FORM(n, "+f", operands, "k8.f32.tf32.tf32", ", 1, 1, 1;");     \
    if constexpr (kSame<T, f8>) TENON_FORM(n, "+f", operands, "k32.f32.e4m3.e4m3", ", 1, 1, 1;");     \
    if constexpr (kSame<T, i8>) TENON_FORM(n, "+r", operands, "k32.s32.s8.s8", ", 1;");               \
    if constexpr (kSame<T, u8>) TENON_FORM(n, "+r", operands, "k32.s32.u8.s8", ", 1;");               \
  }

/// sum[64 x n] += a[64 x 32 bytes] * b[n x 32 bytes], where T is a's type, and b is signed. Without kAdds the sums start
/// from zero.
TENON_WGMMA(16, "%8, %9")
TENON_WGMMA(32, "%16, %17")
TENON_WGMMA(48, "%24, %25")
TENON_WGMMA(64, "%32, %33")
TENON_WGMMA(80, "%40, %41")
TENON_WGMMA(96, "%48, %49")
TENON_WGMMA(112, "%56, %57")
TENON_WGMMA(128, "%64, %65")
TENON_WGMMA(144, "%72, %73")
TENON_WGMMA(192, "%96, %97")
TENON_WGMMA(208, "%104, %105")
TENON_WGMMA(256, "%128, %129")

#define TENON_HELD_FORM(n, constraint, operands, types, tail)                                        \
  asm volatile("wgmma.mma_async.sync.aligned.m64n" #n types " {" TENON_NAMES##n "}, " operands tail  \
               : TENON_SUMS##n(constraint) : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "n"(int{kAdds}), \
                 "n"(int{kTurnedB}))
#define TENON_HELD(n, operands, adds, turned)                                                                   \
  template <class T, bool kAdds, bool kTurnedB = false>                                                         \
  DEVICE void wgmma_held(SumOf<T> (&sum)[(n) / 2], const u32 (&a)[4], u64 b) {                                  \
    if constexpr (kSame<T, f16>) TENON_HELD_FORM(n, "+f", operands, "k16.f32.f16.f16", adds ", 1, 1" turned);    \
    if constexpr (kSame<T, bf16>) TENON_HELD_FORM(n, "+f", operands, "k16.f32.bf16.bf16", adds ", 1, 1" turned); \
    if constexpr (kSame<T, f32>) TENON_HELD_FORM(n, "+f", operands, "k8.f32.tf32.tf32", adds ", 1, 1;");        \
    if constexpr (kSame<T, i8>) TENON_HELD_FORM(n, "+r", operands, "k32.s32.s8.s8", adds ";");                  \
    if constexpr (kSame<T, u8>) TENON_HELD_FORM(n, "+r", operands, "k32.s32.u8.s8", adds ";");                  \
  }

/// The same with `a` held in registers, as mma.sync has it. Without kAdds the sums start from zero.
TENON_HELD(16, "{%8, %9, %10, %11}, %12", ", %13", ", %14;")
TENON_HELD(32, "{%16, %17, %18, %19}, %20", ", %21", ", %22;")
TENON_HELD(48, "{%24, %25, %26, %27}, %28", ", %29", ", %30;")
TENON_HELD(64, "{%32, %33, %34, %35}, %36", ", %37", ", %38;")
TENON_HELD(80, "{%40, %41, %42, %43}, %44", ", %45", ", %46;")
TENON_HELD(96, "{%48, %49, %50, %51}, %52", ", %53", ", %54;")
TENON_HELD(120, "{%60, %61, %62, %63}, %64", ", %65", ", %66;")
TENON_HELD(128, "{%64, %65, %66, %67}, %68", ", %69", ", %70;")
TENON_HELD(144, "{%72, %73, %74, %75}, %76", ", %77", ", %78;")
TENON_HELD(192, "{%96, %97, %98, %99}, %100", ", %101", ", %102;")
TENON_HELD(256, "{%128, %129, %130, %131}, %132", ", %133", ", %134;")

#define TENON_TWO_FOUR_FORM(n, constraint, operands, types, tail)                                        \
  asm volatile("wgmma.mma_async.sp.sync.aligned.m64n" #n types " {" TENON_NAMES##n "}, " operands tail \
               : TENON_SUMS##n(constraint) : "l"(a), "l"(b), "r"(places), "n"(kSelector))
#define TENON_TWO_FOUR(n, operands)                                                                                \
  template <class T, int kSelector>                                                                              \
  DEVICE void wgmma_two_four(SumOf<T> (&sum)[(n) / 2], u64 a, u64 b, u32 places) {                                 \
    if constexpr (kSame<T, f16>) TENON_TWO_FOUR_FORM(n, "+f", operands, "k32.f32.f16.f16", ", 1, 1, 1, 0, 0;");    \
    if constexpr (kSame<T, bf16>) TENON_TWO_FOUR_FORM(n, "+f", operands, "k32.f32.bf16.bf16", ", 1, 1, 1, 0, 0;"); \
    if constexpr (kSame<T, f8>) TENON_TWO_FOUR_FORM(n, "+f", operands, "k64.f32.e4m3.e4m3", ", 1, 1, 1;");         \
    if constexpr (kSame<T, i8>) TENON_TWO_FOUR_FORM(n, "+r", operands, "k64.s32.s8.s8", ", 1;");                   \
    if constexpr (kSame<T, u8>) TENON_TWO_FOUR_FORM(n, "+r", operands, "k64.s32.s8.u8", ", 1;");                   \
  }

/// sum[64 x n] += a[64 x 64 bytes, of which half are stored] * b[n x 64 bytes], where T is b's type, and a is signed.
TENON_TWO_FOUR(32, "%16, %17, %18, %19")
TENON_TWO_FOUR(64, "%32, %33, %34, %35")
TENON_TWO_FOUR(128, "%64, %65, %66, %67")
TENON_TWO_FOUR(192, "%96, %97, %98, %99")
TENON_TWO_FOUR(256, "%128, %129, %130, %131")
// clang-format on

}  // namespace tenon::device
