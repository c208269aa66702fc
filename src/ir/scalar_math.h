// What each scalar operation computes. The CPU backend includes this file and NVRTC compiles it into kernels, so the
// two cannot disagree; that is also why it includes nothing under NVRTC. No operation traps or is undefined.
#pragma once

#ifdef __CUDACC_RTC__
#define TENON_SCALAR __device__ __forceinline__
#else
#include <math.h>
#define TENON_SCALAR inline
#endif

namespace tenon::scalar {

template <class T>
constexpr bool kIsFloat = static_cast<T>(0.5) != static_cast<T>(0) && sizeof(T) > 1;
template <class T>
constexpr bool kIsSigned = static_cast<T>(-1) < static_cast<T>(0);

// Integers wrap, so their arithmetic is done without a sign.
template <class T, bool kFloat = kIsFloat<T>, bool kWide = (sizeof(T) > 4)>
struct Wrapping {
  using Type = T;
};
template <class T>
struct Wrapping<T, false, false> {
  using Type = unsigned;
};
template <class T>
struct Wrapping<T, false, true> {
  using Type = unsigned long long;
};
template <class T>
TENON_SCALAR typename Wrapping<T>::Type wrapping(T a) {
  return static_cast<typename Wrapping<T>::Type>(a);
}

// clang-format off
template <class T> TENON_SCALAR T add(T a, T b) { return static_cast<T>(wrapping(a) + wrapping(b)); }
template <class T> TENON_SCALAR T subtract(T a, T b) { return static_cast<T>(wrapping(a) - wrapping(b)); }
template <class T> TENON_SCALAR T multiply(T a, T b) { return static_cast<T>(wrapping(a) * wrapping(b)); }
template <class T> TENON_SCALAR T negate(T a) { return static_cast<T>(-wrapping(a)); }

template <class T> TENON_SCALAR bool equal(T a, T b) { return a == b; }
template <class T> TENON_SCALAR bool less(T a, T b) { return a < b; }
template <class T> TENON_SCALAR bool less_equal(T a, T b) { return a <= b; }
template <class T> TENON_SCALAR bool is_nan(T a) { return !equal(a, a); }

template <class T> TENON_SCALAR T bit_and(T a, T b) { return static_cast<T>(a & b); }
template <class T> TENON_SCALAR T bit_or(T a, T b) { return static_cast<T>(a | b); }
template <class T> TENON_SCALAR T bit_xor(T a, T b) { return static_cast<T>(a ^ b); }

#define TENON_FROM_LIBM(name, function)                 \
  TENON_SCALAR float name(float a) { return ::function##f(a); } \
  TENON_SCALAR double name(double a) { return ::function(a); }
TENON_FROM_LIBM(exp, exp)     TENON_FROM_LIBM(expm1, expm1) TENON_FROM_LIBM(log, log)   TENON_FROM_LIBM(log1p, log1p)
TENON_FROM_LIBM(sqrt, sqrt)   TENON_FROM_LIBM(erf, erf)     TENON_FROM_LIBM(sin, sin)   TENON_FROM_LIBM(cos, cos)
TENON_FROM_LIBM(tan, tan)     TENON_FROM_LIBM(asin, asin)   TENON_FROM_LIBM(acos, acos) TENON_FROM_LIBM(atan, atan)
TENON_FROM_LIBM(sinh, sinh)   TENON_FROM_LIBM(cosh, cosh)   TENON_FROM_LIBM(tanh, tanh) TENON_FROM_LIBM(asinh, asinh)
TENON_FROM_LIBM(acosh, acosh) TENON_FROM_LIBM(atanh, atanh) TENON_FROM_LIBM(ceil, ceil) TENON_FROM_LIBM(floor, floor)
TENON_FROM_LIBM(round, rint)  TENON_FROM_LIBM(magnitude, fabs)
#undef TENON_FROM_LIBM
    // clang-format on

    template <class T>
    TENON_SCALAR bool is_negative(T a) {
  if constexpr (kIsSigned<T>) return a < 0;
  return false;
}

template <class T>
TENON_SCALAR T abs(T a) {
  if constexpr (kIsFloat<T>) return magnitude(a);
  return is_negative(a) ? negate(a) : a;
}

template <class T>
TENON_SCALAR T sigmoid(T a) {
  return 1 / (1 + exp(-a));
}

/// NaN wins, so that a fault upstream stays visible.
template <class T>
TENON_SCALAR T min(T a, T b) {
  return a < b || is_nan(a) ? a : b;
}
template <class T>
TENON_SCALAR T max(T a, T b) {
  return a > b || is_nan(a) ? a : b;
}
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
TENON_SCALAR float min(float a, float b) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
TENON_SCALAR float max(float a, float b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
#endif

/// Integers round towards zero, and give 0 for a zero divisor.
template <class T>
TENON_SCALAR T divide(T a, T b) {
  if constexpr (!kIsFloat<T>) {
    if (b == 0) return 0;
    if (kIsSigned<T> && b == static_cast<T>(-1)) return negate(a);
  }
  return static_cast<T>(a / b);
}

/// Has the dividend's sign, as C's.
template <class T>
TENON_SCALAR T remainder(T a, T b) {
  if constexpr (!kIsFloat<T>) {
    return b == 0 ? 0 : subtract(a, multiply(divide(a, b), b));
  } else if constexpr (sizeof(T) == 4) {
    return ::fmodf(a, b);
  } else {
    return ::fmod(a, b);
  }
}

/// Has the divisor's sign, as Python's.
template <class T>
TENON_SCALAR T modulo(T a, T b) {
  const T rest = remainder(a, b);
  return rest != 0 && is_negative(rest) != is_negative(b) ? add(rest, b) : rest;
}

template <class T>
TENON_SCALAR T power(T a, T b) {
  if constexpr (!kIsFloat<T>) {
    if (is_negative(b) && abs(a) != 1) return 0;
    T result = 1;
    for (auto bits = wrapping(b); bits != 0; bits >>= 1, a = multiply(a, a))
      if (bits & 1) result = multiply(result, a);
    return result;
  } else if constexpr (sizeof(T) == 4) {
    return ::powf(a, b);
  } else {
    return ::pow(a, b);
  }
}

/// Whether an index, which counts from the end if it is negative, names one of `size` places.
template <class T>
TENON_SCALAR bool is_valid_index(T index, T size) {
  return is_negative(index) ? !is_negative(add(index, size)) : index < size;
}
/// The index itself. Each backend also fails the run unless it is valid.
template <class T>
TENON_SCALAR T valid_index(T index, T /*size*/) {
  return index;
}

/// The first operand. On a GPU, unless `kind` is 0, the two also become the step's StepFault.
template <class T>
TENON_SCALAR T report(T value, T /*kind*/) {
  return value;
}

/// A shift by the type's width or more, or by a negative count, shifts every bit out.
template <class T>
TENON_SCALAR T shift_left(T a, T b) {
  return wrapping(b) >= 8 * sizeof(T) ? 0 : static_cast<T>(wrapping(a) << b);
}
template <class T>
TENON_SCALAR T shift_right(T a, T b) {
  return static_cast<T>(wrapping(b) < 8 * sizeof(T) ? a >> b : is_negative(a) ? -1 : 0);
}

}  // namespace tenon::scalar
