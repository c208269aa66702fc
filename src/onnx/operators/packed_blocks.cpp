// DequantizePacked: GGUF's blocks of quantized weights, decoded by a map of the shape [blocks, elements].
#include <algorithm>

#include "onnx/operators/common.h"
#include "onnx/operators/float_bits.h"

namespace tenon::onnx {
namespace {

Expr whole(int64_t value) { return Expr::integer(value); }
Expr as_float(const Expr& x) { return cast(x, DType::kF32); }
Expr rest(const Expr& x, int64_t divisor) { return apply(ScalarOp::kRemainder, x, whole(divisor)); }
/// The element's place in its block, or that of its group of this many.
Expr place(int64_t group = 1) { return Expr::index(1) / whole(group); }

Expr byte(int offset, const Expr& index) {
  return cast(Expr::fetch(0, DType::kU8, {Expr::index(0), whole(offset) + index}), DType::kI64);
}

Expr signed_byte(int offset, const Expr& index) { return as_float(cast(byte(offset, index), DType::kI8)); }

Expr float_at(int offset, DType dtype) {
  Expr bits = whole(0);
  for (int i = static_cast<int>(size_of(dtype)) - 1; i >= 0; --i) bits = bits * whole(256) + byte(offset, whole(i));
  return float_from_bits(bits, dtype);
}

Expr half(int offset) { return float_at(offset, DType::kF16); }

/// Code `index` of those at `offset`. Each `group` bytes hold codes in their lowest bits, then in the next, and so on.
Expr code(int offset, int bits, int group, const Expr& index = place()) {
  const int codes = group * 8 / bits;
  return bit_field(byte(offset, index / whole(codes) * whole(group) + rest(index, group)),
                   rest(index, codes) / whole(group) * whole(bits), bits);
}

Expr look_up(std::initializer_list<int> table, const Expr& index) {
  Expr value = Expr::constant(DType::kF32, 0);
  int64_t at = 0;
  for (const int entry : table) value = select(equal(index, whole(at++)), value.like(entry), value);
  return value;
}

Expr nonlinear(const Expr& index) {
  return look_up({-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113}, index);
}

/// Twice the value of a 4-bit float.
Expr twice_fp4(const Expr& index) { return look_up({0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12}, index); }

Expr five_bits(int offset) { return code(offset + 4, 4, 16) + code(offset, 1, 1) * whole(16); }

Expr q2_k() {
  const Expr scales = byte(0, place(16));
  return half(80) * as_float(bit_field(scales, 0, 4)) * as_float(code(16, 2, 32)) -
         half(82) * as_float(bit_field(scales, 4, 4));
}

Expr q3_k() {
  const Expr scale = code(96, 4, 8, place(16)) + code(104, 2, 4, place(16)) * whole(16) - whole(32);
  return half(108) * as_float(scale) * as_float(code(32, 2, 32) + code(0, 1, 32) * whole(4) - whole(4));
}

/// Q4_K and Q5_K have a scale and a minimum of 6 bits for each 32 codes.
Expr with_scale_and_minimum(const Expr& codes) {
  const Expr group = place(32), slot = rest(group, 4);
  const auto six_bits = [&](int which) {
    const Expr low = byte(4 + 4 * which, slot);
    return as_float(select(group < whole(4), bit_field(low, 0, 6),
                           bit_field(byte(12, slot), 4 * which, 4) + bit_field(low, 6, 2) * whole(16)));
  };
  return half(0) * six_bits(0) * as_float(codes) - half(2) * six_bits(1);
}

Expr q6_k() {
  return half(208) * signed_byte(192, place(16)) * as_float(code(0, 4, 64) + code(128, 2, 32) * whole(16) - whole(32));
}

Expr iq4_xs() {
  const Expr scale = code(4, 4, 1, place(32)) + code(2, 2, 1, place(32)) * whole(16) - whole(32);
  return half(0) * as_float(scale) * nonlinear(code(8, 4, 16));
}

/// A byte is a fraction whose digits in base 3 are codes. They come in stretches of 32, 16 and 4 bytes.
Expr tq1_0() {
  const auto by_stretch = [](int first, int second, int third) {
    return select(place() < whole(160), whole(first), select(place() < whole(240), whole(second), whole(third)));
  };
  const Expr index = place() - by_stretch(0, 160, 240), width = by_stretch(32, 16, 4);
  const Expr fraction = byte(0, by_stretch(0, 32, 48) + apply(ScalarOp::kRemainder, index, width));
  const Expr shifted = bit_field(fraction * apply(ScalarOp::kPower, whole(3), index / width), 0, 8);
  return half(52) * as_float(shifted * whole(3) / whole(256) - whole(1));
}

Expr mxfp4() {
  const Expr exponent = byte(0, whole(0));
  const Expr bits =
      select(exponent < whole(2), (exponent + whole(1)) * whole(1 << 21), (exponent - whole(1)) * whole(1 << 23));
  return float_from_bits(bits, DType::kF32) * twice_fp4(code(1, 4, 16));
}

Expr nvfp4() {
  const Expr bits = byte(0, place(16)), exponent = bit_field(bits, 3, 4), fraction = bit_field(bits, 0, 3);
  const Expr units = select(equal(exponent, whole(0)), fraction,
                            apply(ScalarOp::kShiftLeft, fraction + whole(8), exponent - whole(1)));
  const Expr scale = as_float(select(equal(bits, whole(127)), whole(0), units));
  return scale * scale.like(1.0 / 1024) * twice_fp4(code(4, 4, 8));
}

struct Format {
  std::string_view name;
  int64_t elements;
  int64_t bytes;
  Expr (*decode)();
};

constexpr Format kFormats[] = {
    {"gguf:q4_0", 32, 18, [] { return half(0) * as_float(code(2, 4, 16) - whole(8)); }},
    {"gguf:q4_1", 32, 20, [] { return half(0) * as_float(code(4, 4, 16)) + half(2); }},
    {"gguf:q5_0", 32, 22, [] { return half(0) * as_float(five_bits(2) - whole(16)); }},
    {"gguf:q5_1", 32, 24, [] { return half(0) * as_float(five_bits(4)) + half(2); }},
    {"gguf:q8_0", 32, 34, [] { return half(0) * signed_byte(2, place()); }},
    {"gguf:q8_1", 32, 36, [] { return half(0) * signed_byte(4, place()); }},
    {"gguf:q2_k", 256, 84, q2_k},
    {"gguf:q3_k", 256, 110, q3_k},
    {"gguf:q4_k", 256, 144, [] { return with_scale_and_minimum(code(16, 4, 32)); }},
    {"gguf:q5_k", 256, 176, [] { return with_scale_and_minimum(code(48, 4, 32) + code(16, 1, 32) * whole(16)); }},
    {"gguf:q6_k", 256, 210, q6_k},
    {"gguf:q8_k", 256, 292, [] { return float_at(0, DType::kF32) * signed_byte(4, place()); }},
    {"gguf:iq4_nl", 32, 18, [] { return half(0) * nonlinear(code(2, 4, 16)); }},
    {"gguf:iq4_xs", 256, 136, iq4_xs},
    {"gguf:tq1_0", 256, 54, tq1_0},
    {"gguf:tq2_0", 256, 66, [] { return half(64) * as_float(code(0, 2, 32) - whole(1)); }},
    {"gguf:mxfp4", 32, 17, mxfp4},
    {"gguf:nvfp4", 64, 36, nvfp4},
    {"gguf:q1_0", 128, 18, [] { return half(0) * as_float(code(2, 1, 1) * whole(2) - whole(1)); }},
    {"gguf:q2_0", 64, 18, [] { return half(0) * as_float(code(2, 2, 1) - whole(1)); }},
};

void lower_dequantize_packed(Lowering& n) {
  const ValueId x = n.input(0);
  const auto name = n.required<std::string>("format");
  const Format* found = std::ranges::find(kFormats, name, &Format::name);
  if (found == std::end(kFormats))
    fail(ErrorCode::kUnsupported, "the format {} is not supported. Quantize to another, such as gguf:q4_k",
         quote(name));
  const Shape shape = to_shape(n.required<Integers>("shape"));
  require(!shape.empty() && shape.back().is_multiple_of(found->elements), "its shape {} must end in a multiple of {}",
          to_string(shape), found->elements);
  const Dim blocks = floor_div(product(shape), found->elements);
  require(n.dtype(x) == DType::kU8 && n.shape(x) == Shape{blocks * found->bytes},
          "its input must be uint8[{}], not {}{}", (blocks * found->bytes).to_string(), name_of(n.dtype(x)),
          to_string(n.shape(x)));
  const DType dtype = to_dtype(n.integer("output_dtype", static_cast<int64_t>(DType::kF32)));
  require(is_float(dtype), "its output_dtype is {}, but must be a float", name_of(dtype));
  const ValueId bytes = n.reshape(x, {blocks, found->bytes});
  n.set_output(n.reshape(n.map({bytes}, dtype, {blocks, found->elements}, cast(found->decode(), dtype)), shape));
}

}  // namespace

Operators packed_block_operators() {
  static constexpr Operator kRows[] = {
      {"DequantizePacked", 29, lower_dequantize_packed, "Not the IQ1, IQ2 and IQ3 formats."},
  };
  return kRows;
}

}  // namespace tenon::onnx
