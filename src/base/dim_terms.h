// How a Dim that is not a constant is held. For dim*.cpp only.
#pragma once

#include "base/dim.h"

namespace tenon {

/// Room for any expression that a model's shapes give, while a damaged file cannot take much time or stack.
constexpr int64_t kMaxDimInstructions = 2048;

struct Dim::Terms {
  struct Range {
    int64_t low = 0;
    int64_t high = 0;
  };

  /// A variable of the polynomial: a symbol, or `op` on a and b.
  struct Atom {
    DimInstruction::Op op = DimInstruction::Op::kSymbol;
    Symbol symbol;
    Dim a, b;
    Range range;
    int64_t instructions = 1;
  };
  using Factors = std::vector<std::shared_ptr<const Atom>>;

  struct Term {
    int64_t coefficient = 0;
    Factors factors;  ///< Sorted; a power is a repetition.
  };

  /// Highest degree first, so the constant is last. No coefficient is zero and no two terms have the same factors.
  std::vector<Term> list;
  Range range;
  int64_t instructions = 0;  ///< The length of the postfix form.

  static std::vector<Term> of(const Dim& dim);
  /// The canonical form of the sum of any terms.
  static Dim sum(std::vector<Term> terms);
  static Dim atom(DimInstruction::Op op, const Dim& a, const Dim& b, Range range);
  /// A total order: negative, zero or positive.
  static int compare(const Dim& a, const Dim& b);
};

}  // namespace tenon
