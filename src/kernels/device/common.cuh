// Element types, vectors and the launch protocol that every kernel shares. Kernels whose threads do not cooperate also
// compile as host C++, which is how they are tested without a GPU.
//
// A kernel is a template over a generated `Problem`, which holds the arguments, the configuration, the loaders and the
// epilogue:
//   Sides load_sides(At)                 reads what the epilogue needs beside the kernel's result
//   Packed finish(At, Sides, Vec)        applies the epilogue to kLanes results and rounds them
//   void store(At, Packed)
#pragma once

#include "ir/scalar_math.h"
#include "kernels/device/quick_math.cuh"

#define DEVICE __device__ __forceinline__

namespace tenon::device {

using i8 = signed char;
using u8 = unsigned char;
using i16 = short;
using u16 = unsigned short;
using i32 = int;
using u32 = unsigned;
using i64 = long long;
using u64 = unsigned long long;
using f32 = float;
using f64 = double;
struct f16 {
  u16 bits;
};
struct bf16 {
  u16 bits;
};

template <class A, class B>
constexpr bool kSame = false;
template <class A>
constexpr bool kSame<A, A> = true;
template <class T>
constexpr bool kIsNarrowFloat = kSame<T, f16> || kSame<T, bf16>;

template <bool kTruth>
struct Flag {
  static constexpr bool kValue = kTruth;
};

template <class T>
constexpr DEVICE T lesser(T a, T b) {
  return a < b ? a : b;
}
template <class T>
constexpr DEVICE T greater(T a, T b) {
  return a > b ? a : b;
}
template <class T>
constexpr DEVICE T divide_up(T a, int b) {
  return (a + b - 1) / b;
}

template <class T>
DEVICE T widen(T value) {
  return value;
}
DEVICE float widen(bf16 value) { return __uint_as_float(u32{value.bits} << 16); }
DEVICE float widen(f16 value) {
#ifdef __CUDA_ARCH__
  float wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(value.bits));
  return wide;
#else
  return __builtin_bit_cast(_Float16, value.bits);
#endif
}

template <class T>
using Computed = decltype(widen(T{}));

template <class T>
DEVICE T narrow(Computed<T> value) {
  if constexpr (kSame<T, f16>) {
    f16 result;
#ifdef __CUDA_ARCH__
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(result.bits) : "f"(value));
#else
    result.bits = __builtin_bit_cast(u16, static_cast<_Float16>(value));
#endif
    return result;
  } else if constexpr (kSame<T, bf16>) {
    const u32 all = __float_as_uint(value);
    return {static_cast<u16>(value != value ? all >> 16 | 0x40 : (all + 0x7FFF + (all >> 16 & 1)) >> 16)};
  } else {
    return value;
  }
}

template <class T>
DEVICE u32 narrow_pair(float low, float high) {
#if __CUDA_ARCH__ >= 800
  u32 pair;
  if constexpr (kSame<T, f16>)
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  else
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
#else
  return narrow<T>(low).bits | u32{narrow<T>(high).bits} << 16;
#endif
}

/// As the host's `convert`: floats become integers by truncation, saturating at 64 bits, with NaN as 0.
template <class To, class From>
DEVICE Computed<To> convert(From value) {
  if constexpr (kIsNarrowFloat<To>) {
    return widen(narrow<To>(static_cast<float>(value)));
  } else if constexpr (scalar::kIsFloat<From> && !scalar::kIsFloat<To> && !kSame<To, bool>) {
    constexpr From kLimit = 9223372036854775808.0;
    if (value != value) return 0;
    if (kSame<To, u64>) return static_cast<To>(value <= 0 ? 0 : value >= 2 * kLimit ? ~0ULL : static_cast<u64>(value));
    return static_cast<To>(value >= kLimit ? ~0ULL >> 1 : value <= -kLimit ? 1ULL << 63 : static_cast<i64>(value));
  } else {
    return static_cast<To>(value);
  }
}

/// Values in registers, in their computed type.
template <class T, int kCount>
struct Vec {
  T at[kCount];
};

/// Adjacent elements as memory holds them, moved by the widest instructions.
template <class T, int kCount, bool kPairs = kIsNarrowFloat<T> && kCount % 2 == 0>
struct alignas(sizeof(T) * kCount < 16 ? sizeof(T) * kCount : 16) Packed {
  T at[kCount];
  DEVICE Computed<T> get(int lane) const { return widen(at[lane]); }
  static DEVICE Packed from(const Vec<Computed<T>, kCount>& values) {
    Packed packed;
#pragma unroll
    for (int lane = 0; lane < kCount; ++lane) packed.at[lane] = narrow<T>(values.at[lane]);
    return packed;
  }
};
template <class T, int kCount>
struct alignas(2 * kCount < 16 ? 2 * kCount : 16) Packed<T, kCount, true> {
  u32 pairs[kCount / 2];
  DEVICE float get(int lane) const { return widen(T{static_cast<u16>(pairs[lane / 2] >> lane % 2 * 16)}); }
  static DEVICE Packed from(const Vec<float, kCount>& values) {
    Packed packed;
#pragma unroll
    for (int i = 0; i < kCount / 2; ++i) packed.pairs[i] = narrow_pair<T>(values.at[2 * i], values.at[2 * i + 1]);
    return packed;
  }
};

/// Elements that were read one by one; with a count of 1, one element that stands for every lane.
template <class T, int kCount>
struct Gathered {
  T at[kCount];
  DEVICE Computed<T> get(int lane) const { return widen(at[lane % kCount]); }
};

template <int kCount, class T>
DEVICE Packed<T, kCount> load_packed(const T* from) {
  return *reinterpret_cast<const Packed<T, kCount>*>(from);
}
template <int kCount, class T, class Offset>
DEVICE Gathered<T, kCount> load_gathered(const T* from, Offset offset) {
  Gathered<T, kCount> values;
#pragma unroll
  for (int lane = 0; lane < kCount; ++lane) values.at[lane] = from[offset(lane)];
  return values;
}
template <int kCount, class T>
DEVICE void store_packed(T* to, const Packed<T, kCount>& values) {
  *reinterpret_cast<Packed<T, kCount>*>(to) = values;
}
template <int kCount, class T, class Offset>
DEVICE void store_scattered(T* to, Offset offset, const Packed<T, kCount>& values) {
#pragma unroll
  for (int lane = 0; lane < kCount; ++lane) to[offset(lane)] = narrow<T>(values.get(lane));
}

/// An element of the output, with its axes merged into three groups. Lanes run along `column`.
template <class Index>
struct Position {
  Index batch;
  Index row;
  Index column;
};

/// A sliding window's origin, or one tap's distance from it: in elements, and along each spatial axis.
template <class Index, int kAxes>
struct Place {
  Index offset;
  int along[kAxes];
};

template <class P, class Result>
DEVICE void finish_and_store(const P& problem, const typename P::At& at, const Result& result) {
  problem.store(at, problem.finish(at, problem.load_sides(at), result));
}

/// Lets the kernels that depend on this one be scheduled. They still wait for it to end before they read.
DEVICE void release_dependents() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

/// Until this returns, a kernel may read only the engine's constants, and may write nothing. Every block must call it,
/// even one with no work, or the kernel could end before those it depends on.
DEVICE void wait_for_dependencies() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

template <class P>
DEVICE typename P::Index thread_in_grid() {
  return static_cast<typename P::Index>(blockIdx.x) * P::kThreads + threadIdx.x;
}

}  // namespace tenon::device
