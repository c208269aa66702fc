// Approximations for results that are stored as 16-bit floats. Each is within 1e-6 of the true value, absolutely or
// relatively, and passes NaN on.
#pragma once

#include "ir/scalar_math.h"

namespace tenon::device::quick {

constexpr float kLog2E = 1.44269504F;

TENON_SCALAR float exp2(float x) {
#ifdef __CUDA_ARCH__
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
#else
  return ::exp2f(x);
#endif
}

TENON_SCALAR float reciprocal(float x) {
#ifdef __CUDA_ARCH__
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
#else
  return 1 / x;
#endif
}

TENON_SCALAR float sigmoid(float x) { return reciprocal(1 + exp2(x * -kLog2E)); }
TENON_SCALAR float tanh(float x) { return 1 - 2 * reciprocal(1 + exp2(x * (2 * kLog2E))); }

/// A minimax fit of log2(erfc(x)) over [0, 4]. It keeps falling beyond, so it needs no clamp.
TENON_SCALAR float erf(float x) {
  const float a = ::fabsf(x);
  const float power =
      a * (-1.62788901F + a * (-0.918509365F + a * (-0.148665628F + a * (0.0295900409F - a * 0.00294415745F))));
  return ::copysignf(1 - exp2(power), x);
}

/// max(x, 0) - |x| erfc(|x| / sqrt(2)) / 2, with a fit of the same kind. The bound keeps infinity from the product.
TENON_SCALAR float gelu(float x) {
  const float a = ::fminf(::fabsf(x), 16);
  const float slope =
      -1.15100057F + a * (-0.459595725F + a * (-0.0521468006F + a * (0.00719880972F - a * 0.000488118633F)));
  return scalar::max(x, 0.0F) - a * exp2(a * slope - 1);
}

}  // namespace tenon::device::quick
