// Element types, vectors and the launch protocol that every kernel shares. Kernels whose threads do not cooperate also
// compile as host C++, which is how they are tested without a GPU.
//
// A kernel is a template over a generated `Problem`, which holds the arguments, the configuration, the loaders and the
// epilogue:
//   Sides load_sides(At)                 reads what the epilogue needs beside the kernel's result
//   Packed finish(At, Sides, Vec, real)  applies the epilogue to kLanes results and rounds them; `real` is false for
//                                        those past the output's edge, whose faults do not count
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
struct f8 {
  u8 bits;
};

template <class A, class B>
constexpr bool kSame = false;
template <class A>
constexpr bool kSame<A, A> = true;
template <class T>
constexpr bool kIsNarrowFloat = kSame<T, f16> || kSame<T, bf16>;
template <class T>
constexpr bool kIsByteInteger = kSame<T, i8> || kSame<T, u8>;

// NVRTC has this from 12.3. The type's name must have no comma in it.
#if __CUDACC_VER_MAJOR__ == 12 && __CUDACC_VER_MINOR__ < 3
template <class To, class From>
DEVICE To same_bits_as(From value) {
  static_assert(sizeof(To) == sizeof(From));
  const union {
    From from;
    To to;
  } both = {value};
  return both.to;
}
#define __builtin_bit_cast(To, ...) ::tenon::device::same_bits_as<To>(__VA_ARGS__)
#endif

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
DEVICE float widen(f8 value) {
#if __CUDA_ARCH__ >= 890
  u32 pair;
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"(u16{value.bits}));
  return widen(f16{static_cast<u16>(pair)});
#else
  // Its bits are those of a float16 that is 256 times smaller.
  const u32 magnitude = value.bits & 0x7F;
  return 256 * widen(f16{static_cast<u16>((value.bits & 0x80) << 8 | (magnitude == 0x7F ? 0x7E00 : magnitude << 7))});
#endif
}

/// Two values as float8, saturating.
DEVICE u16 to_f8_pair(float low, float high) {
#if __CUDA_ARCH__ >= 890
  u16 pair;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
  return pair;
#else
  const auto one = [](float value) {
    const u32 all = __float_as_uint(value), magnitude = lesser(all & 0x7FFFFFFF, 0x43E00000U);
    const u32 finite = magnitude < 0x3C800000 ? __float_as_uint(__uint_as_float(magnitude) + 16384.0F) - 0x46800000
                                              : (magnitude - 0x3C000000 + 0x7FFFF + (magnitude >> 20 & 1)) >> 20;
    return (all >> 24 & 0x80) | (value != value ? 0x7F : finite);
  };
  return static_cast<u16>(one(low) | one(high) << 8);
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
  } else if constexpr (kSame<T, f8>) {
    return {static_cast<u8>(to_f8_pair(value, 0))};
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
  if constexpr (kIsNarrowFloat<To> || kSame<To, f8>) {
    return widen(narrow<To>(static_cast<float>(value)));
  } else if constexpr (kSame<To, f32> && kIsByteInteger<From>) {
    // The instruction that converts a byte has an eighth of an addition's throughput.
    constexpr u32 kOffset = kSame<From, i8> ? 128 : 0;
    return __uint_as_float(0x4B000000 | (static_cast<u8>(value) ^ kOffset)) - (8388608.0F + kOffset);
  } else if constexpr (scalar::kIsFloat<From> && !scalar::kIsFloat<To> && !kSame<To, bool>) {
    constexpr From kLimit = 9223372036854775808.0;
    if (value != value) return 0;
    if (kSame<To, u64>) return static_cast<To>(value <= 0 ? 0 : value >= 2 * kLimit ? ~0ULL : static_cast<u64>(value));
    return static_cast<To>(value >= kLimit ? ~0ULL >> 1 : value <= -kLimit ? 1ULL << 63 : static_cast<i64>(value));
  } else {
    return static_cast<To>(value);
  }
}

/// Never fused with an addition, which would move a result across the border that a floor or a comparison sees.
template <class T>
DEVICE T rounded_product(T a, T b) {
#ifdef __CUDA_ARCH__
  if constexpr (kSame<T, f32>)
    return __fmul_rn(a, b);
  else
    return __dmul_rn(a, b);
#else
  return a * b;
#endif
}

/// Values in registers, in their computed type.
template <class T, int kCount>
struct Vec {
  T at[kCount];
};

/// Adjacent elements as memory holds them, moved by the widest instructions.
template <class T, int kCount,
          int kPerWord = kIsNarrowFloat<T> && kCount % 2 == 0                     ? 2
                         : (kIsByteInteger<T> || kSame<T, f8>) && kCount % 4 == 0 ? 4
                                                                                  : 1>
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
struct alignas(2 * kCount < 16 ? 2 * kCount : 16) Packed<T, kCount, 2> {
  u32 pairs[kCount / 2];
  DEVICE float get(int lane) const { return widen(T{static_cast<u16>(pairs[lane / 2] >> lane % 2 * 16)}); }
  static DEVICE Packed from(const Vec<float, kCount>& values) {
    Packed packed;
#pragma unroll
    for (int i = 0; i < kCount / 2; ++i) packed.pairs[i] = narrow_pair<T>(values.at[2 * i], values.at[2 * i + 1]);
    return packed;
  }
};

template <class T, int kCount>
struct alignas(kCount < 16 ? kCount : 16) Packed<T, kCount, 4> {
  u32 quads[kCount / 4];
  DEVICE Computed<T> get(int lane) const {
    return widen(__builtin_bit_cast(T, static_cast<u8>(quads[lane / 4] >> lane % 4 * 8)));
  }
  static DEVICE Packed from(const Vec<Computed<T>, kCount>& values) {
    Packed packed;
#pragma unroll
    for (int i = 0; i < kCount / 4; ++i) {
      const auto* const four = values.at + 4 * i;
      if constexpr (kSame<T, f8>)
        packed.quads[i] = to_f8_pair(four[0], four[1]) | u32{to_f8_pair(four[2], four[3])} << 16;
      else
        packed.quads[i] = u8(four[0]) | u32{u8(four[1])} << 8 | u32{u8(four[2])} << 16 | u32{u8(four[3])} << 24;
    }
    return packed;
  }
};

/// The nearest int8 or uint8, with ties to even and NaN as 0.
template <class T>
DEVICE T nearest(float value) {
  constexpr float kLeast = kSame<T, i8> ? -128 : 0;
  const float capped = value != value ? 0 : ::fminf(::fmaxf(value, kLeast), kLeast + 255);
  return static_cast<T>(__float_as_uint(capped + 12582912.0F));  // The addition rounds, and leaves the last byte.
}

/// Each value's nearest in an 8-bit type.
template <class T, int kCount>
DEVICE Packed<T, kCount> pack_nearest(const Vec<float, kCount>& values) {
  if constexpr (kSame<T, f8>) {
    return Packed<T, kCount>::from(values);
#ifdef __CUDA_ARCH__
  } else if constexpr (kCount % 4 == 0) {
    Packed<T, kCount> packed;
#pragma unroll
    for (int i = kCount / 2; i-- > 0;) {
      const int low = __float2int_rn(values.at[2 * i]), high = __float2int_rn(values.at[2 * i + 1]);
      u32& quad = packed.quads[i / 2];
      const u32 above = i % 2 == 0 ? quad : 0;
      if constexpr (kSame<T, i8>)
        asm("cvt.pack.sat.s8.s32.b32 %0, %1, %2, %3;" : "=r"(quad) : "r"(high), "r"(low), "r"(above));
      else
        asm("cvt.pack.sat.u8.s32.b32 %0, %1, %2, %3;" : "=r"(quad) : "r"(high), "r"(low), "r"(above));
    }
    return packed;
  } else if constexpr (kCount == 2) {
    const u32 quad = pack_nearest<T, 4>({{values.at[0], values.at[1], 0, 0}}).quads[0];
    return {{static_cast<T>(quad), static_cast<T>(quad >> 8)}};
#endif
  } else {
    Vec<T, kCount> whole;
#pragma unroll
    for (int lane = 0; lane < kCount; ++lane) whole.at[lane] = nearest<T>(values.at[lane]);
    return Packed<T, kCount>::from(whole);
  }
}

/// Each value in float16, or `ceiling` if that is less. Float16 must hold the ceiling, so either may come first.
template <int kCount>
DEVICE Packed<f16, kCount> pack_at_most(Vec<float, kCount> values, float ceiling) {
#if __CUDA_ARCH__ >= 800
  if constexpr (kCount % 2 == 0) {
    auto packed = Packed<f16, kCount>::from(values);
#pragma unroll
    for (u32& pair : packed.pairs)
      asm("min.NaN.f16x2 %0, %0, %1;" : "+r"(pair) : "r"(narrow_pair<f16>(ceiling, ceiling)));
    return packed;
  }
#endif
#pragma unroll
  for (float& value : values.at) value = scalar::min(value, ceiling);
  return Packed<f16, kCount>::from(values);
}

/// What products of the type T are summed in.
template <class T, bool kWhole = kIsByteInteger<T>>
struct Summing {
  using Type = Computed<T>;
};
template <class T>
struct Summing<T, true> {
  using Type = i32;
};
template <class T>
using SumOf = typename Summing<T>::Type;

/// Elements that were read one by one; with a count of 1, one element that stands for every lane.
template <class T, int kCount>
struct Gathered {
  T at[kCount];
  DEVICE Computed<T> get(int lane) const { return widen(at[lane % kCount]); }
};

/// One lane of a Packed or a Gathered, as a float.
template <class Elements>
DEVICE float float_of(const Elements& elements, int lane) {
  return convert<f32>(elements.get(lane));
}
#ifdef __CUDA_ARCH__
/// One permutation puts a byte under the exponent of 2^23. The compiler would shift, mask and merge.
template <class T, int kCount>
DEVICE float float_of(const Packed<T, kCount, 4>& elements, int lane) {
  if constexpr (kIsByteInteger<T>) {
    constexpr u32 kOffset = kSame<T, i8> ? 128 : 0;
    const u32 quad = elements.quads[lane / 4] ^ kOffset * 0x01010101U;
    return __uint_as_float(__byte_perm(quad, 0x4B000000, 0x7440 + lane % 4)) - (8388608.0F + kOffset);
  } else {
    return elements.get(lane);
  }
}
#endif

/// The same, as any type that holds it.
template <class T, class Elements>
DEVICE T lane_as(const Elements& elements, int lane) {
  if constexpr (kSame<T, f32>)
    return float_of(elements, lane);
  else
    return elements.get(lane);
}

template <int kCount, class T>
DEVICE Packed<T, kCount> load_packed(const T* from) {
  return *reinterpret_cast<const Packed<T, kCount>*>(from);
}
/// From the engine's constants. No store can change those, so the load need not wait for the stores before it.
template <int kCount>
DEVICE Packed<f32, kCount> load_constant(const f32* from) {
#ifdef __CUDA_ARCH__
  Packed<f32, kCount> values;
#pragma unroll
  for (int i = 0; i < kCount; i += 4)
    asm("ld.global.nc.v4.f32 {%0, %1, %2, %3}, [%4];"
        : "=f"(values.at[i]), "=f"(values.at[i + 1]), "=f"(values.at[i + 2]), "=f"(values.at[i + 3])
        : "l"(from + i));
  return values;
#else
  return load_packed<kCount>(from);
#endif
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

/// For a kernel with in_order.
template <class P>
DEVICE typename P::Index block_in_order(const P& problem) {
  return problem.in_order(blockIdx.x, gridDim.x);
}

template <class P>
DEVICE typename P::Index thread_in_grid() {
  return static_cast<typename P::Index>(blockIdx.x) * P::kThreads + threadIdx.x;
}

}  // namespace tenon::device
