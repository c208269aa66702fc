#include "base/dtype.h"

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
