#pragma once

#include <cstdint>
#include <string_view>

namespace tenon {

/// The types that a scalar operation takes. All its operands have the same one.
enum class Domain : uint8_t { kFloat, kNumber, kInteger, kBits /* integers and bool */, kAny };

// X(name, its function in scalar_math.h, operands, domain, whether it gives a bool)
#define TENON_SCALAR_OPS(X)                       \
  X(kAdd, add, 2, kNumber, false)                 \
  X(kSubtract, subtract, 2, kNumber, false)       \
  X(kMultiply, multiply, 2, kNumber, false)       \
  X(kDivide, divide, 2, kNumber, false)           \
  X(kRemainder, remainder, 2, kNumber, false)     \
  X(kModulo, modulo, 2, kNumber, false)           \
  X(kPower, power, 2, kNumber, false)             \
  X(kMin, min, 2, kNumber, false)                 \
  X(kMax, max, 2, kNumber, false)                 \
  X(kNegate, negate, 1, kNumber, false)           \
  X(kAbs, abs, 1, kNumber, false)                 \
  X(kEqual, equal, 2, kAny, true)                 \
  X(kLess, less, 2, kNumber, true)                \
  X(kLessEqual, less_equal, 2, kNumber, true)     \
  X(kAnd, bit_and, 2, kBits, false)               \
  X(kOr, bit_or, 2, kBits, false)                 \
  X(kXor, bit_xor, 2, kBits, false)               \
  X(kShiftLeft, shift_left, 2, kInteger, false)   \
  X(kShiftRight, shift_right, 2, kInteger, false) \
  X(kValidIndex, valid_index, 2, kInteger, false) \
  X(kReport, report, 2, kInteger, false)          \
  X(kIsNan, is_nan, 1, kFloat, true)              \
  X(kExp, exp, 1, kFloat, false)                  \
  X(kExpm1, expm1, 1, kFloat, false)              \
  X(kLog, log, 1, kFloat, false)                  \
  X(kLog1p, log1p, 1, kFloat, false)              \
  X(kSqrt, sqrt, 1, kFloat, false)                \
  X(kErf, erf, 1, kFloat, false)                  \
  X(kSigmoid, sigmoid, 1, kFloat, false)          \
  X(kSin, sin, 1, kFloat, false)                  \
  X(kCos, cos, 1, kFloat, false)                  \
  X(kTan, tan, 1, kFloat, false)                  \
  X(kAsin, asin, 1, kFloat, false)                \
  X(kAcos, acos, 1, kFloat, false)                \
  X(kAtan, atan, 1, kFloat, false)                \
  X(kSinh, sinh, 1, kFloat, false)                \
  X(kCosh, cosh, 1, kFloat, false)                \
  X(kTanh, tanh, 1, kFloat, false)                \
  X(kAsinh, asinh, 1, kFloat, false)              \
  X(kAcosh, acosh, 1, kFloat, false)              \
  X(kAtanh, atanh, 1, kFloat, false)              \
  X(kCeil, ceil, 1, kFloat, false)                \
  X(kFloor, floor, 1, kFloat, false)              \
  X(kRound, round, 1, kFloat, false)

enum class ScalarOp : uint8_t {
#define TENON_NAME(name, ...) name,
  TENON_SCALAR_OPS(TENON_NAME)
#undef TENON_NAME
};

struct ScalarOpInfo {
  std::string_view function;
  int operands;
  Domain domain;
  bool gives_bool;
};

inline const ScalarOpInfo& info_of(ScalarOp op) {
#define TENON_ROW(name, function, operands, domain, gives_bool) {#function, operands, Domain::domain, gives_bool},
  static constexpr ScalarOpInfo kTable[] = {TENON_SCALAR_OPS(TENON_ROW)};
#undef TENON_ROW
  return kTable[static_cast<int>(op)];
}

}  // namespace tenon
