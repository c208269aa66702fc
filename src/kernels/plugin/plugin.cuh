// What a user's kernel finds in place of CUDA's headers, and its launch. Problem::run calls the kernel as a function.
#pragma once

#include "kernels/device/common.cuh"

#ifdef __CUDACC_RTC__
using int8_t = signed char;
using uint8_t = unsigned char;
using int16_t = short;
using uint16_t = unsigned short;
using int32_t = int;
using uint32_t = unsigned;
using int64_t = long long;
using uint64_t = unsigned long long;
#define INFINITY __int_as_float(0x7F800000)
#define NAN __int_as_float(0x7FFFFFFF)
#define FLT_MAX 3.402823466e+38F
#define FLT_MIN 1.175494351e-38F
#define FLT_EPSILON 1.192092896e-07F
#define M_PI 3.14159265358979323846
#else
#include <math.h>
#include <stdint.h>
#endif

namespace tenon::device {

/// Is read and written as a float, so arithmetic on it is float32.
template <class Stored>
struct NarrowFloat {
  Stored stored;

  NarrowFloat() = default;
  DEVICE NarrowFloat(float value) : stored(narrow<Stored>(value)) {}
  DEVICE operator float() const { return widen(stored); }
  DEVICE NarrowFloat& operator+=(float other) { return *this = *this + other; }
  DEVICE NarrowFloat& operator-=(float other) { return *this = *this - other; }
  DEVICE NarrowFloat& operator*=(float other) { return *this = *this * other; }
  DEVICE NarrowFloat& operator/=(float other) { return *this = *this / other; }
};

template <class T>
DEVICE T plain_load(const T* address) {
  return *address;
}

template <class P>
DEVICE void plugin(const P& problem) {
  release_dependents();
  wait_for_dependencies();
  problem.run();
}

}  // namespace tenon::device

using half = tenon::device::NarrowFloat<tenon::device::f16>;
using __half = half;
using __nv_bfloat16 = tenon::device::NarrowFloat<tenon::device::bf16>;
using __nv_fp8_e4m3 = tenon::device::NarrowFloat<tenon::device::f8>;
DEVICE float __half2float(half value) { return value; }
DEVICE half __float2half(float value) { return value; }
DEVICE float __bfloat162float(__nv_bfloat16 value) { return value; }
DEVICE __nv_bfloat16 __float2bfloat16(float value) { return value; }
