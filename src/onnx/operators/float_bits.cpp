#include "onnx/operators/float_bits.h"

#include <cmath>

#include "onnx/operators/common.h"

namespace tenon::onnx {
namespace {

struct Layout {
  int exponent_bits;
  int fraction_bits;

  int bias() const { return (1 << (exponent_bits - 1)) - 1; }
  /// The exponent field of infinities and NaNs.
  int64_t special() const { return (int64_t{1} << exponent_bits) - 1; }
  int sign_bit() const { return exponent_bits + fraction_bits; }
};

Layout layout_of(DType dtype) {
  switch (dtype) {
    case DType::kF16: return {5, 10};
    case DType::kBF16: return {8, 7};
    case DType::kF8E4M3: fail(ErrorCode::kUnsupported, "the bits of a float8e4m3fn cannot be read. Cast it first");
    case DType::kF32: return {8, 23};
    default: return {11, 52};
  }
}

Expr two_to(int power) { return Expr::constant(DType::kF64, std::ldexp(1.0, power)); }
Expr bit(int place) { return Expr::integer(static_cast<int64_t>(uint64_t{1} << place)); }

}  // namespace

Expr bit_field(const Expr& bits, const Expr& first, int count) {
  return apply(ScalarOp::kShiftRight, bits, first) & Expr::integer((int64_t{1} << count) - 1);
}

Expr bit_field(const Expr& bits, int first, int count) { return bit_field(bits, Expr::integer(first), count); }

Expr bits_of_float(const Expr& x, DType dtype) {
  const Layout layout = layout_of(dtype);
  const Expr wide = cast(x, DType::kF64), magnitude = abs(wide), zero = wide.like(0), one = wide.like(1);
  // Powers of two bring a normal number into [1, 2).
  Expr scaled = magnitude, exponent = Expr::integer(layout.bias());
  for (int step = (layout.bias() + 1) / 2; step > 0; step /= 2) {
    const Expr is_large = two_to(step) <= scaled, is_small = scaled < two_to(1 - step);
    scaled = scaled * select(is_large, two_to(-step), select(is_small, two_to(step), one));
    exponent =
        exponent + select(is_large, Expr::integer(step), select(is_small, Expr::integer(-step), Expr::integer(0)));
  }
  const Expr is_normal = two_to(1 - layout.bias()) <= magnitude;
  const Expr fraction = select(is_normal, scaled - one, magnitude * two_to(layout.bias() - 1));
  const Expr finite = select(is_normal, exponent * bit(layout.fraction_bits), Expr::integer(0)) +
                      cast(fraction * two_to(layout.fraction_bits), DType::kI64);
  const Expr infinity = Expr::integer(layout.special() << layout.fraction_bits);
  const Expr special = select(apply(ScalarOp::kIsNan, wide), infinity | bit(layout.fraction_bits - 1), infinity);
  const Expr is_negative = (wide < zero) | (one / wide < zero);  // The quotient tells -0 from 0.
  return select(magnitude < wide.like(HUGE_VAL), finite, special) |
         select(is_negative, bit(layout.sign_bit()), Expr::integer(0));
}

Expr float_from_bits(const Expr& bits, DType dtype) {
  const Layout layout = layout_of(dtype);
  const Expr zero = Expr::integer(0), fraction = bit_field(bits, 0, layout.fraction_bits);
  const Expr field = bit_field(bits, layout.fraction_bits, layout.exponent_bits);
  const Expr exponent = max(field, field.like(1)) - Expr::integer(layout.bias());
  const Expr digits = select(zero < field, fraction | bit(layout.fraction_bits), fraction);
  Expr value = cast(digits, DType::kF64) * two_to(-layout.fraction_bits);
  for (int place = 0; place < layout.exponent_bits - 1; ++place)
    value = value * select(equal(abs(exponent) & bit(place), zero), value.like(1),
                           select(exponent < zero, two_to(-(1 << place)), two_to(1 << place)));
  const Expr special = select(equal(fraction, zero), value.like(HUGE_VAL), value.like(std::nan("")));
  value = select(equal(field, Expr::integer(layout.special())), special, value);
  return cast(select(equal(bits & bit(layout.sign_bit()), zero), value, -value), computed_type(dtype));
}

}  // namespace tenon::onnx
