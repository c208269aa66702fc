#pragma once

#include <bit>
#include <cstdint>
#include <optional>
#include <string_view>

#include "base/error.h"
#include "tenon/tensor.h"

namespace tenon {

bool is_float(DType dtype);
/// Bool is not an integer.
bool is_integer(DType dtype);
bool is_unsigned(DType dtype);
/// int8, uint8 or float8: the types of quantised tensors.
bool is_8_bit_number(DType dtype);
std::optional<DType> dtype_from_number(int64_t number);
std::optional<DType> dtype_from_name(std::string_view name);

/// IEEE binary16. Conversion rounds to the nearest, ties to even.
struct Half {
  uint16_t bits;

  Half() = default;
  explicit Half(float value) {
    const uint32_t all = std::bit_cast<uint32_t>(value);
    const uint32_t magnitude = all & 0x7FFFFFFF;
    // Adding one half lines a subnormal's digits up with the end of a float's, and the addition does the rounding.
    const uint32_t subnormal = std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) + 0.5F) - 0x3F000000;
    const uint32_t normal = (magnitude - 0x38000000 + 0xFFF + (magnitude >> 13 & 1)) >> 13;
    const uint32_t special = magnitude > 0x7F800000 ? 0x7E00 : 0x7C00;
    const uint32_t finite = magnitude < 0x38800000 ? subnormal : normal;
    bits = static_cast<uint16_t>((all >> 16 & 0x8000) | (magnitude >= 0x47800000 ? special : finite));
  }
  explicit operator float() const {
    const uint32_t magnitude = bits & 0x7FFFU;
    const uint32_t subnormal = std::bit_cast<uint32_t>(static_cast<float>(magnitude) * 0x1p-24F);
    const uint32_t normal = (magnitude << 13) + (magnitude >= 0x7C00 ? 0x70000000 : 0x38000000);
    return std::bit_cast<float>((bits & 0x8000U) << 16 | (magnitude < 0x400 ? subnormal : normal));
  }
};

/// The upper half of a float. Conversion rounds to the nearest, ties to even.
struct BFloat16 {
  uint16_t bits;

  BFloat16() = default;
  explicit BFloat16(float value) {
    const uint32_t all = std::bit_cast<uint32_t>(value);
    const bool nan = (all & 0x7FFFFFFF) > 0x7F800000;
    bits = static_cast<uint16_t>(nan ? all >> 16 | 0x40 : (all + 0x7FFF + (all >> 16 & 1)) >> 16);
  }
  explicit operator float() const { return std::bit_cast<float>(uint32_t{bits} << 16); }
};

/// ONNX's float8e4m3fn. Conversion rounds to the nearest, ties to even, and saturates.
struct Float8 {
  uint8_t bits;

  Float8() = default;
  explicit Float8(float value);
  explicit operator float() const;
};

/// Calls `function` with a value of the C++ type that stores `dtype`.
template <class Function>
decltype(auto) visit_dtype(DType dtype, Function&& function) {
  switch (dtype) {
    case DType::kBool: return function(bool{});
    case DType::kI8: return function(int8_t{});
    case DType::kU8: return function(uint8_t{});
    case DType::kI16: return function(int16_t{});
    case DType::kU16: return function(uint16_t{});
    case DType::kI32: return function(int32_t{});
    case DType::kU32: return function(uint32_t{});
    case DType::kI64: return function(int64_t{});
    case DType::kU64: return function(uint64_t{});
    case DType::kF16: return function(Half{});
    case DType::kBF16: return function(BFloat16{});
    case DType::kF8E4M3: return function(Float8{});
    case DType::kF32: return function(float{});
    case DType::kF64: return function(double{});
  }
  fail(ErrorCode::kInvalidArgument, "{} is not an element type", static_cast<int>(dtype));
}

}  // namespace tenon
