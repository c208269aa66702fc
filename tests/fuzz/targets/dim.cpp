// A dimension in postfix form, two bytes to an instruction. Its canonical form must agree with plain arithmetic.
#include "base/dim.h"

#include <algorithm>

#include "harness.h"

namespace tenon::fuzz {

namespace {

using Op = DimInstruction::Op;

/// Nothing if the arithmetic overflows or divides by zero. The program must be well formed.
std::optional<int64_t> interpret(std::span<const DimInstruction> program, std::span<const int64_t> symbol_values) {
  std::vector<int64_t> stack;
  for (const auto& [op, operand] : program) {
    if (op == Op::kConstant || op == Op::kSymbol) {
      stack.push_back(op == Op::kConstant ? operand : symbol_values[operand]);
      continue;
    }
    const int64_t b = stack.back();
    stack.pop_back();
    int64_t& a = stack.back();
    if (op == Op::kAdd && __builtin_add_overflow(a, b, &a)) return std::nullopt;
    if (op == Op::kMultiply && __builtin_mul_overflow(a, b, &a)) return std::nullopt;
    if (op == Op::kMin) a = std::min(a, b);
    if (op == Op::kMax) a = std::max(a, b);
    if (op != Op::kFloorDivide) continue;
    if (b == 0 || (a == INT64_MIN && b == -1)) return std::nullopt;
    a = a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
  }
  return stack.back();
}

}  // namespace

void test_one(const Bytes& input) {
  std::vector<DimInstruction> program;
  for (size_t at = 0; at + 1 < input.size(); at += 2) {
    // Three bits choose the operation, and the other five how far the operand is shifted.
    const auto code = std::to_integer<unsigned>(input.data()[at]);
    const auto operand = static_cast<uint64_t>(int64_t{std::to_integer<int8_t>(input.data()[at + 1])});
    program.push_back({static_cast<Op>(code % 8), static_cast<int64_t>(operand << code / 8 * 2)});
  }
  const std::vector<Symbol> symbols = {{0, "a", 1, 8, 64}, {1, "b", 0, 3, 7}, {2, "c", 5, 100, int64_t{1} << 31}};
  Dim dim;
  if (!accepts([&] { dim = Dim::from_postfix(program, symbols); })) return;
  dim.to_string();
  for (const std::vector<int64_t>& values :
       {std::vector<int64_t>{1, 0, 5}, {8, 3, 100}, {64, 1, 77}, {13, 7, 1 << 30}}) {
    const std::optional<int64_t> expected = interpret(program, values);
    int64_t value = 0;
    if (!accepts([&] { value = dim.evaluate(values); }) || !expected) continue;
    TENON_ASSERT(value == *expected);
    accepts([&] { TENON_ASSERT(dim.min() <= value && value <= dim.max()); });
    TENON_ASSERT(!dim.is_multiple_of(4) || value % 4 == 0);
    TENON_ASSERT(interpret(dim.to_postfix(), values).value_or(value) == value);
  }
}

}  // namespace tenon::fuzz
