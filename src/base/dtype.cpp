#include "base/dtype.h"

#include <algorithm>
#include <array>

namespace tenon {
namespace {

enum class Kind { kBool, kSigned, kUnsigned, kFloat };

struct Description {
  DType dtype;
  std::string_view name;
  int bytes;
  Kind kind;
};

constexpr auto kTypes = std::to_array<Description>({
    {DType::kF32, "float32", 4, Kind::kFloat},
    {DType::kF16, "float16", 2, Kind::kFloat},
    {DType::kBF16, "bfloat16", 2, Kind::kFloat},
    {DType::kF8E4M3, "float8e4m3fn", 1, Kind::kFloat},
    {DType::kF64, "float64", 8, Kind::kFloat},
    {DType::kI64, "int64", 8, Kind::kSigned},
    {DType::kI32, "int32", 4, Kind::kSigned},
    {DType::kI16, "int16", 2, Kind::kSigned},
    {DType::kI8, "int8", 1, Kind::kSigned},
    {DType::kU64, "uint64", 8, Kind::kUnsigned},
    {DType::kU32, "uint32", 4, Kind::kUnsigned},
    {DType::kU16, "uint16", 2, Kind::kUnsigned},
    {DType::kU8, "uint8", 1, Kind::kUnsigned},
    {DType::kBool, "bool", 1, Kind::kBool},
});

const Description& describe(DType dtype) {
  for (const Description& type : kTypes)
    if (type.dtype == dtype) return type;
  fail(ErrorCode::kInvalidArgument, "{} is not an element type", static_cast<int>(dtype));
}

}  // namespace

int size_of(DType dtype) { return describe(dtype).bytes; }
std::string_view name_of(DType dtype) { return describe(dtype).name; }
bool is_float(DType dtype) { return describe(dtype).kind == Kind::kFloat; }
bool is_unsigned(DType dtype) { return describe(dtype).kind == Kind::kUnsigned; }
bool is_integer(DType dtype) { return describe(dtype).kind == Kind::kSigned || is_unsigned(dtype); }
bool is_8_bit_number(DType dtype) { return size_of(dtype) == 1 && dtype != DType::kBool; }

Float8::Float8(float value) {
  constexpr uint32_t kLargest = 0x43E00000, kLeastNormal = 0x3C800000;
  const uint32_t all = std::bit_cast<uint32_t>(value);
  const uint32_t magnitude = std::min(all & 0x7FFFFFFF, kLargest);
  // As for Half, an addition rounds a subnormal.
  const uint32_t subnormal = std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) + 0x1p14F) - 0x46800000;
  const uint32_t normal = (magnitude - 0x3C000000 + 0x7FFFF + (magnitude >> 20 & 1)) >> 20;
  const uint32_t finite = magnitude < kLeastNormal ? subnormal : normal;
  bits = static_cast<uint8_t>((all >> 24 & 0x80) | ((all & 0x7FFFFFFF) > 0x7F800000 ? 0x7F : finite));
}

Float8::operator float() const {
  const uint32_t magnitude = bits & 0x7FU;
  const uint32_t subnormal = std::bit_cast<uint32_t>(static_cast<float>(magnitude) * 0x1p-9F);
  const uint32_t normal = magnitude == 0x7F ? 0x7FC00000 : (magnitude << 20) + 0x3C000000;
  return std::bit_cast<float>((bits & 0x80U) << 24 | (magnitude < 8 ? subnormal : normal));
}

std::optional<DType> dtype_from_number(int64_t number) {
  for (const Description& type : kTypes)
    if (static_cast<int64_t>(type.dtype) == number) return type.dtype;
  return std::nullopt;
}

std::optional<DType> dtype_from_name(std::string_view name) {
  for (const Description& type : kTypes)
    if (type.name == name) return type.dtype;
  return std::nullopt;
}

}  // namespace tenon
