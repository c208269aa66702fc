// CUDA's keywords and built-in functions, for a kernel that runs in the emulator.
#pragma once

// Without <cmath>, which would take longer to compile than a kernel.
#define _GLIBCXX_INCLUDE_NEXT_C_HEADERS
#include <math.h>

#include "kernels/host/machine.h"

#define __device__
#define __global__
#define __forceinline__ inline
#define __noinline__
#define __launch_bounds__(...)

#define threadIdx (::tenon::emulator::thread_index())
#define blockIdx (::tenon::emulator::block_index())
#define blockDim (::tenon::emulator::block_size())
#define gridDim (::tenon::emulator::grid_size())

namespace tenon::emulator {

template <class T>
Register to_register(T value) {
  if constexpr (sizeof(T) == 8) return __builtin_bit_cast(Register, value);
  if constexpr (sizeof(T) == 4) return __builtin_bit_cast(unsigned, value);
  if constexpr (sizeof(T) == 2) return __builtin_bit_cast(unsigned short, value);
  if constexpr (sizeof(T) == 1) return __builtin_bit_cast(unsigned char, value);
}

template <class T>
T from_register(Register bits) {
  if constexpr (sizeof(T) == 8) return __builtin_bit_cast(T, bits);
  if constexpr (sizeof(T) == 4) return __builtin_bit_cast(T, static_cast<unsigned>(bits));
  if constexpr (sizeof(T) < 4) return static_cast<T>(bits);
}

template <class Result, class... Inputs>
Result result_of(const char* instruction, Inputs... inputs) {
  Register registers[] = {0, to_register(inputs)...};
  execute(instruction, registers);
  return from_register<Result>(registers[0]);
}

template <class T, class Change>
T change_atomically(T* place, Change change) {
  const T before = from_register<T>(load_atomically(place, sizeof(T)));
  store_atomically(place, sizeof(T), to_register<T>(change(before)));
  return before;
}

/// Braces evaluate the arguments in order.
template <class... Parameters>
void call(void (*kernel)(Parameters...), const Register* arguments) {
  struct InOrder {
    InOrder(void (*function)(Parameters...), Parameters... values) { function(values...); }
  };
  InOrder{kernel, from_register<Parameters>(*arguments++)...};
}

}  // namespace tenon::emulator

// clang-format off
#define TENON_RESULT ::tenon::emulator::result_of
inline void __syncthreads() { TENON_RESULT<int>("bar.sync 0;"); }
inline void __syncwarp(unsigned mask = ~0U) { TENON_RESULT<int>("bar.warp.sync %1;", mask); }
inline void __nanosleep(unsigned time) { TENON_RESULT<int>("nanosleep.u32 %1;", time); }
inline void __threadfence() {}
inline unsigned __ballot_sync(unsigned mask, bool vote) { return TENON_RESULT<unsigned>("vote.sync.ballot.b32 %0, %1, %2;", vote, mask); }
inline bool __any_sync(unsigned mask, bool vote) { return __ballot_sync(mask, vote) != 0; }
inline bool __all_sync(unsigned mask, bool vote) { return __ballot_sync(mask, !vote) == 0; }
// One shuffle here moves up to 64 bits.
template <class T> T __shfl_sync(unsigned mask, T value, int lane) { return TENON_RESULT<T>("shfl.sync.idx %0, %1, %2, %3;", value, lane, mask); }
template <class T> T __shfl_xor_sync(unsigned mask, T value, int by) { return TENON_RESULT<T>("shfl.sync.bfly %0, %1, %2, %3;", value, by, mask); }
template <class T> T __shfl_up_sync(unsigned mask, T value, int by) { return TENON_RESULT<T>("shfl.sync.up %0, %1, %2, %3;", value, by, mask); }
template <class T> T __shfl_down_sync(unsigned mask, T value, int by) { return TENON_RESULT<T>("shfl.sync.down %0, %1, %2, %3;", value, by, mask); }
inline int __float2int_rn(float value) { return TENON_RESULT<int>("cvt.rni.s32.f32 %0, %1;", value); }
inline unsigned __vmaxs2(unsigned a, unsigned b) { return TENON_RESULT<unsigned>("max.s16x2 %0, %1, %2;", a, b); }
inline unsigned __vmaxu2(unsigned a, unsigned b) { return TENON_RESULT<unsigned>("max.u16x2 %0, %1, %2;", a, b); }
#undef TENON_RESULT

#define TENON_ATOMIC(name, after) \
  template <class T, class U> T name(T* place, U given) { \
    return ::tenon::emulator::change_atomically(place, [b = static_cast<T>(given)](T a) -> T { return after; }); \
  }
TENON_ATOMIC(atomicAdd, a + b) TENON_ATOMIC(atomicMin, a < b ? a : b) TENON_ATOMIC(atomicMax, a > b ? a : b)
TENON_ATOMIC(atomicOr, a | b)  TENON_ATOMIC(atomicAnd, a & b)         TENON_ATOMIC(atomicExch, b)
#undef TENON_ATOMIC
template <class T, class U, class V> T atomicCAS(T* place, U expected, V wanted) {
  return ::tenon::emulator::change_atomically(place, [=](T seen) -> T { return seen == static_cast<T>(expected) ? wanted : seen; });
}

inline unsigned long __cvta_generic_to_shared(const void* pointer) { return ::tenon::emulator::offset_in_shared_memory(pointer); }
template <class T> T __ldg(const T* from) { return *from; }
inline unsigned __byte_perm(unsigned low, unsigned high, unsigned picks) {
  const unsigned long long bytes = static_cast<unsigned long long>(high) << 32 | low;
  unsigned result = 0;
  for (int i = 0; i < 4; ++i) result |= static_cast<unsigned>(bytes >> 8 * (picks >> 4 * i & 7) & 0xFF) << 8 * i;
  return result;
}
inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline int __popcll(unsigned long long bits) { return __builtin_popcountll(bits); }
inline int __ffs(unsigned bits) { return __builtin_ffs(static_cast<int>(bits)); }
inline float __fmul_rn(float a, float b) { return a * b; }
inline float __fadd_rn(float a, float b) { return a + b; }
inline float __fsub_rn(float a, float b) { return a - b; }
inline double __dmul_rn(double a, double b) { return a * b; }
inline double __dadd_rn(double a, double b) { return a + b; }
inline double __dsub_rn(double a, double b) { return a - b; }
inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
inline float __int_as_float(int bits) { return __builtin_bit_cast(float, bits); }
inline unsigned __float_as_uint(float value) { return __builtin_bit_cast(unsigned, value); }
inline long long __double_as_longlong(double value) { return __builtin_bit_cast(long long, value); }
inline double __longlong_as_double(unsigned long long bits) { return __builtin_bit_cast(double, bits); }
// clang-format on
