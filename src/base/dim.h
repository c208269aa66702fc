#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace tenon {

/// A size that is chosen at run time, within a range.
struct Symbol {
  int index = 0;  ///< Its place in the graph's or program's list of symbols, and in every list of symbol values.
  std::string name;
  int64_t min = 1;
  int64_t typical = 1;
  int64_t max = 1;
};

/// One instruction of a dimension's postfix form, which is how plans store it. The numbers are kept for good.
struct DimInstruction {
  enum class Op : uint8_t { kConstant = 0, kSymbol = 1, kAdd = 2, kMultiply = 3, kFloorDivide = 4, kMin = 5, kMax = 6 };
  Op op = Op::kConstant;
  int64_t operand = 0;  ///< The constant, or the symbol's index.
};

/// An integer expression over symbols, held in a canonical form: a polynomial whose variables are symbols and the
/// floor divisions, minima and maxima that neither algebra nor the symbols' ranges could remove. Immutable, and cheap
/// to copy. Arithmetic that overflows 64 bits or divides by a constant zero throws kInvalidArgument.
class Dim {
 public:
  Dim(int64_t value = 0) : constant_(value) {}
  /// A constant if the symbol's range holds one value.
  explicit Dim(const Symbol& symbol);

  bool is_constant() const { return !terms_; }
  /// The value of a constant. Throws kUnsupported, naming the symbols, for any other.
  int64_t constant() const;
  /// The symbol's index, if this is exactly one symbol.
  std::optional<int> symbol() const;

  /// Throws kInvalidArgument on overflow or division by zero.
  int64_t evaluate(std::span<const int64_t> symbol_values) const;
  /// The value when each symbol is typical.
  int64_t typical() const;
  /// Bounds over the symbols' ranges: always safe, and tight when each term is monotonic the same way.
  int64_t min() const;
  int64_t max() const;
  /// True only if that holds for every value of the symbols.
  bool is_multiple_of(int64_t divisor) const;

  /// Such as "2*batch + 1", with the symbols' names made printable.
  std::string to_string() const;
  std::vector<DimInstruction> to_postfix() const;
  /// Throws kInvalidFile if the program is malformed or too long.
  static Dim from_postfix(std::span<const DimInstruction> program, std::span<const Symbol> symbols);

  /// The same canonical form. Dimensions that differ by this test may still be equal at run time.
  friend bool operator==(const Dim& a, const Dim& b);
  friend Dim operator+(const Dim& a, const Dim& b);
  friend Dim operator*(const Dim& a, const Dim& b);
  /// Rounds towards minus infinity. Exact where b divides a as polynomials, such as 12*n*m / (3*n).
  friend Dim floor_div(const Dim& a, const Dim& b);
  friend Dim min(const Dim& a, const Dim& b);
  friend Dim max(const Dim& a, const Dim& b);

  struct Terms;

 private:
  int64_t constant_ = 0;
  std::shared_ptr<const Terms> terms_;
};

Dim floor_div(const Dim& a, const Dim& b);
Dim min(const Dim& a, const Dim& b);
Dim max(const Dim& a, const Dim& b);
Dim operator-(const Dim& a, const Dim& b);
Dim ceil_div(const Dim& a, const Dim& b);
/// a - floor_div(a, b) * b.
Dim floor_mod(const Dim& a, const Dim& b);

using Shape = std::vector<Dim>;

Dim product(std::span<const Dim> dims);
Shape to_shape(std::span<const int64_t> sizes);
bool is_constant(const Shape& shape);
std::vector<int64_t> evaluate(const Shape& shape, std::span<const int64_t> symbol_values);
std::vector<int64_t> typical(const Shape& shape);
/// Such as "[batch, 3, 224, 224]".
std::string to_string(const Shape& shape);

}  // namespace tenon
