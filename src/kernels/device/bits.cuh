// Numbers as bits, for atomics and for words that blocks pass to one another.
#pragma once

#include "kernels/device/common.cuh"

namespace tenon::device {

/// u32, or u64 for a type of 8 bytes.
template <class T>
using Bits = typename scalar::Wrapping<T, false>::Type;

template <class T>
DEVICE Bits<T> to_bits(T value) {
  if constexpr (kSame<T, f32>) {
    return __float_as_uint(value);
  } else if constexpr (kSame<T, f64>) {
    return __double_as_longlong(value);
  } else {
    return static_cast<Bits<T>>(value);
  }
}

template <class T>
DEVICE T from_bits(Bits<T> bits) {
  if constexpr (kSame<T, f32>) {
    return __uint_as_float(bits);
  } else if constexpr (kSame<T, f64>) {
    return __longlong_as_double(bits);
  } else {
    return static_cast<T>(bits);
  }
}

}  // namespace tenon::device
