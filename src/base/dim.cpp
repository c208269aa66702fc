// The algebra of dimensions.
#include "base/dim.h"

#include <algorithm>
#include <limits>
#include <numeric>

#include "base/arithmetic.h"
#include "base/dim_terms.h"
#include "base/error.h"

namespace tenon {
namespace {

using Opcode = DimInstruction::Op;
using Terms = Dim::Terms;
using Atom = Terms::Atom;
using Factors = Terms::Factors;
using Range = Terms::Range;
using Term = Terms::Term;
using Wide = __int128;

constexpr int64_t kLowest = std::numeric_limits<int64_t>::min();
constexpr int64_t kHighest = std::numeric_limits<int64_t>::max();

/// Safe for a bound, because evaluating a value past 64 bits throws.
int64_t saturate(Wide value) { return static_cast<int64_t>(std::clamp<Wide>(value, kLowest, kHighest)); }

Wide floor_quotient(Wide a, Wide b) { return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0); }

template <class Operation>
Range corners(Range a, Range b, Operation operation) {
  const auto [low, high] = std::minmax(
      {operation(a.low, b.low), operation(a.low, b.high), operation(a.high, b.low), operation(a.high, b.high)});
  return {saturate(low), saturate(high)};
}

Range range_of(const Dim& dim) { return {dim.min(), dim.max()}; }

Range quotient_range(Range a, Range b) {
  if (b.low >= 0) return corners(a, {std::max<int64_t>(b.low, 1), std::max<int64_t>(b.high, 1)}, floor_quotient);
  if (b.high <= 0) return corners(a, {b.low, std::min<int64_t>(b.high, -1)}, floor_quotient);
  return corners(a, {-1, 1}, floor_quotient);
}

int order(int64_t a, int64_t b) { return a < b ? -1 : a > b ? 1 : 0; }

int compare_atoms(const Atom& x, const Atom& y) {
  if (&x == &y) return 0;
  if (x.op != y.op) return x.op < y.op ? -1 : 1;
  if (x.op == Opcode::kSymbol) return order(x.symbol.index, y.symbol.index);
  const int first = Terms::compare(x.a, y.a);
  return first != 0 ? first : Terms::compare(x.b, y.b);
}

bool atom_precedes(const Factors::value_type& x, const Factors::value_type& y) { return compare_atoms(*x, *y) < 0; }

/// Multiplying both sides by the same factors keeps this order, which long division relies on.
int compare_factors(const Factors& x, const Factors& y) {
  if (x.size() != y.size()) return order(std::ssize(y), std::ssize(x));
  for (size_t i = 0; i < x.size(); ++i)
    if (const int result = compare_atoms(*x[i], *y[i]); result != 0) return result;
  return 0;
}

[[noreturn]] void refuse_as_too_complex() {
  fail(ErrorCode::kUnsupported,
       "a size depends on the inputs' sizes through more than {} operations. Give the inputs fixed shapes",
       kMaxDimInstructions);
}

/// The greatest common divisor of a positive number and any other.
int64_t common_divisor(int64_t positive, int64_t other) { return std::gcd(positive, other % positive); }

/// a / b if nothing remains.
std::optional<Dim> divide_exactly(Dim a, const Dim& b) {
  const Term divisor = Terms::of(b).front();
  Dim quotient;
  while (a != 0) {
    const Term lead = Terms::of(a).front();
    Term step{saturate(Wide{lead.coefficient} / divisor.coefficient), {}};
    std::set_difference(lead.factors.begin(), lead.factors.end(), divisor.factors.begin(), divisor.factors.end(),
                        std::back_inserter(step.factors), atom_precedes);
    if (Wide{step.coefficient} * divisor.coefficient != lead.coefficient ||
        step.factors.size() + divisor.factors.size() != lead.factors.size())
      return std::nullopt;
    const Dim part = Terms::sum({step});
    quotient = quotient + part;
    a = a - part * b;
  }
  return quotient;
}

/// (x / d + rest) / c -> (x + d * rest) / (d * c), so that a chain of strided layers stays one division.
std::optional<Dim> merge_divisions(const Dim& a, int64_t divisor) {
  constexpr int64_t kLargestMerged = int64_t{1} << 24;
  for (const Term& term : Terms::of(a)) {
    if (term.coefficient != 1 || term.factors.size() != 1) continue;
    const Atom& inner = *term.factors.front();
    if (inner.op != Opcode::kFloorDivide || !inner.b.is_constant()) continue;
    if (inner.b.constant() > kLargestMerged / divisor) continue;
    return floor_div(inner.a + inner.b * (a - Terms::sum({term})), inner.b * divisor);
  }
  return std::nullopt;
}

Dim divide_by_positive(const Dim& a, int64_t divisor) {
  std::vector<Term> whole, rest;
  int64_t common = divisor;
  for (const Term& term : Terms::of(a)) {
    // A variable's coefficient keeps its sign in both parts, which keeps the bounds tight.
    const Wide quotient = term.factors.empty() ? floor_quotient(term.coefficient, divisor) : term.coefficient / divisor;
    whole.push_back({static_cast<int64_t>(quotient), term.factors});
    rest.push_back({static_cast<int64_t>(term.coefficient - quotient * divisor), term.factors});
    if (!term.factors.empty()) common = common_divisor(common, term.coefficient);
  }
  for (Term& term : rest) term.coefficient /= common;
  divisor /= common;
  const Dim remainder = Terms::sum(std::move(rest));
  const std::optional<Dim> merged = merge_divisions(remainder, divisor);
  return Terms::sum(std::move(whole)) + (merged ? *merged
                                                : Terms::atom(Opcode::kFloorDivide, remainder, divisor,
                                                              quotient_range(range_of(remainder), {divisor, divisor})));
}

/// Whether `dim` is op(part, something).
bool has_operand(const Dim& dim, Opcode op, const Dim& part) {
  const std::vector<Term> terms = Terms::of(dim);
  if (terms.size() != 1 || terms[0].coefficient != 1 || terms[0].factors.size() != 1) return false;
  const Atom& atom = *terms[0].factors[0];
  return atom.op == op && (atom.a == part || atom.b == part);
}

/// A size that is negative wherever `dim` is, without its outermost division by a constant. It rests on
/// x - (d - 1) <= d * floor(x / d) <= x, which bounds that ignore how x and its quotient move together cannot see.
std::optional<Dim> without_a_division(const Dim& dim) {
  std::optional<Term> chosen;
  for (const Term& term : Terms::of(dim)) {
    if (term.factors.size() != 1) continue;
    const Atom& atom = *term.factors.front();
    if (atom.op != Opcode::kFloorDivide || !atom.b.is_constant()) continue;
    if (!chosen || atom.instructions > chosen->factors.front()->instructions) chosen = term;
  }
  if (!chosen) return std::nullopt;
  const Dim &x = chosen->factors.front()->a, &d = chosen->factors.front()->b;
  const Dim least = chosen->coefficient > 0 ? x - (d - 1) : x;
  return (dim - Terms::sum({*chosen})) * d + least * chosen->coefficient + (d - 1);
}

/// Whether a <= b can be shown from their difference, as n <= 7 * ceil(n / 7) can for a size padded to whole windows.
bool is_bounded_by(const Dim& a, const Dim& b) {
  constexpr int kMaxDivisions = 4;
  try {
    std::optional<Dim> bound = b - a;
    for (int removed = 0; bound && bound->min() < 0; ++removed)
      bound = removed < kMaxDivisions && bound->max() >= 0 ? without_a_division(*bound) : std::nullopt;
    return bound.has_value();
  } catch (const Error&) {
    return false;  // The bound overflowed or grew too long, which the sizes themselves did not.
  }
}

bool never_exceeds(const Dim& a, const Dim& b) {
  if (a.max() <= b.min()) return true;
  if (a.is_constant() && b.is_constant()) return false;
  return has_operand(a, Opcode::kMin, b) || has_operand(b, Opcode::kMax, a) || is_bounded_by(a, b);
}

Dim commutative_atom(Opcode op, const Dim& a, const Dim& b, Range range) {
  return Terms::compare(a, b) < 0 ? Terms::atom(op, a, b, range) : Terms::atom(op, b, a, range);
}

}  // namespace

std::vector<Term> Terms::of(const Dim& dim) {
  if (dim.terms_) return dim.terms_->list;
  return dim.constant_ == 0 ? std::vector<Term>{} : std::vector<Term>{{dim.constant_, {}}};
}

Dim Terms::sum(std::vector<Term> terms) {
  std::sort(terms.begin(), terms.end(),
            [](const Term& x, const Term& y) { return compare_factors(x.factors, y.factors) < 0; });
  Terms result;
  for (Term& term : terms) {
    if (!result.list.empty() && compare_factors(result.list.back().factors, term.factors) == 0) {
      result.list.back().coefficient = checked_add(result.list.back().coefficient, term.coefficient);
    } else {
      result.list.push_back(std::move(term));
    }
  }
  std::erase_if(result.list, [](const Term& term) { return term.coefficient == 0; });
  if (result.list.empty()) return 0;
  if (result.list.front().factors.empty()) return result.list.front().coefficient;

  Wide low = 0, high = 0;
  result.instructions = -1;
  for (const Term& term : result.list) {
    Range range{term.coefficient, term.coefficient};
    for (const auto& factor : term.factors) {
      range = corners(range, factor->range, [](Wide x, Wide y) { return x * y; });
      result.instructions += factor->instructions + 1;
    }
    result.instructions += term.coefficient == 1 && !term.factors.empty() ? 0 : 2;
    low += range.low;
    high += range.high;
  }
  if (result.instructions > kMaxDimInstructions) refuse_as_too_complex();
  result.range = {saturate(low), saturate(high)};
  Dim dim;
  dim.terms_ = std::make_shared<const Terms>(std::move(result));
  return dim;
}

Dim Terms::atom(Opcode op, const Dim& a, const Dim& b, Range range) {
  if (range.low == range.high) return range.low;
  const auto length = [](const Dim& dim) { return dim.terms_ ? dim.terms_->instructions : 1; };
  return sum({{1, {std::make_shared<const Atom>(Atom{op, {}, a, b, range, length(a) + length(b) + 1})}}});
}

int Terms::compare(const Dim& a, const Dim& b) {
  if (a.terms_ == b.terms_) return order(a.constant_, b.constant_);
  if (!a.terms_ || !b.terms_) return a.terms_ ? -1 : 1;
  const std::vector<Term>&x = a.terms_->list, &y = b.terms_->list;
  if (x.size() != y.size()) return order(std::ssize(x), std::ssize(y));
  for (size_t i = 0; i < x.size(); ++i) {
    if (x[i].coefficient != y[i].coefficient) return order(x[i].coefficient, y[i].coefficient);
    if (const int result = compare_factors(x[i].factors, y[i].factors); result != 0) return result;
  }
  return 0;
}

Dim::Dim(const Symbol& symbol) : constant_(symbol.min) {
  if (symbol.min == symbol.max) return;
  const Atom atom{.symbol = symbol, .range = {symbol.min, symbol.max}};
  *this = Terms::sum({{1, {std::make_shared<const Atom>(atom)}}});
}

int64_t Dim::constant() const {
  if (terms_)
    fail(ErrorCode::kUnsupported, "a fixed size is needed here, but {} is chosen at run time. Give it one value",
         to_string());
  return constant_;
}

std::optional<int> Dim::symbol() const {
  if (!terms_ || terms_->instructions != 1) return std::nullopt;
  return terms_->list.front().factors.front()->symbol.index;
}

int64_t Dim::min() const { return terms_ ? terms_->range.low : constant_; }
int64_t Dim::max() const { return terms_ ? terms_->range.high : constant_; }

bool Dim::is_multiple_of(int64_t divisor) const {
  const std::vector<Term> terms = Terms::of(*this);
  return std::all_of(terms.begin(), terms.end(),
                     [&](const Term& term) { return divisor != 0 && Wide{term.coefficient} % divisor == 0; });
}

bool operator==(const Dim& a, const Dim& b) { return Terms::compare(a, b) == 0; }

Dim operator+(const Dim& a, const Dim& b) {
  if (a.is_constant() && b.is_constant()) return checked_add(a.constant_, b.constant_);
  std::vector<Term> terms = Terms::of(a);
  for (Term& term : Terms::of(b)) terms.push_back(std::move(term));
  return Terms::sum(std::move(terms));
}

Dim operator*(const Dim& a, const Dim& b) {
  if (a.is_constant() && b.is_constant()) return checked_multiply(a.constant_, b.constant_);
  const std::vector<Term> left = Terms::of(a), right = Terms::of(b);
  if (std::ssize(left) * std::ssize(right) > kMaxDimInstructions) refuse_as_too_complex();
  std::vector<Term> terms;
  for (const Term& x : left) {
    for (const Term& y : right) {
      Term& term = terms.emplace_back(Term{checked_multiply(x.coefficient, y.coefficient), {}});
      std::merge(x.factors.begin(), x.factors.end(), y.factors.begin(), y.factors.end(),
                 std::back_inserter(term.factors), atom_precedes);
    }
  }
  return Terms::sum(std::move(terms));
}

Dim operator-(const Dim& a, const Dim& b) {
  if (int64_t difference = 0;
      a.is_constant() && b.is_constant() && !__builtin_sub_overflow(a.constant(), b.constant(), &difference))
    return difference;
  return a + b * -1;
}

Dim floor_div(const Dim& a, const Dim& b) {
  if (b == 0) fail(ErrorCode::kInvalidArgument, "the size {} is divided by zero", a.to_string());
  if (a.is_constant() && b.is_constant())
    return b == -1 ? a * b : static_cast<int64_t>(floor_quotient(a.constant_, b.constant_));
  if (b.is_constant()) return b.constant_ > 0 ? divide_by_positive(a, b.constant_) : floor_div(0 - a, 0 - b);

  std::vector<Term> primitive = Terms::of(b);
  const int64_t lead = primitive.front().coefficient;
  int64_t common = lead < 0 ? checked_multiply(lead, -1) : lead;
  for (const Term& term : primitive) common = common_divisor(common, term.coefficient);
  for (Term& term : primitive) term.coefficient /= common;
  if (const auto quotient = divide_exactly(a, Terms::sum(std::move(primitive)))) return floor_div(*quotient, common);
  return Terms::atom(Opcode::kFloorDivide, a, b, quotient_range(range_of(a), range_of(b)));
}

Dim min(const Dim& a, const Dim& b) {
  if (never_exceeds(a, b)) return a;
  if (never_exceeds(b, a)) return b;
  return commutative_atom(Opcode::kMin, a, b, {std::min(a.min(), b.min()), std::min(a.max(), b.max())});
}

Dim max(const Dim& a, const Dim& b) {
  if (never_exceeds(a, b)) return b;
  if (never_exceeds(b, a)) return a;
  return commutative_atom(Opcode::kMax, a, b, {std::max(a.min(), b.min()), std::max(a.max(), b.max())});
}

Dim ceil_div(const Dim& a, const Dim& b) {
  if (b.min() <= 0) return 0 - floor_div(0 - a, b);
  if (a.is_constant() && b.is_constant()) return floor_div(a, b) + (a.constant() % b.constant() != 0 ? 1 : 0);
  const Dim down = floor_div(a, b);
  return down * b == a ? down : floor_div(a - 1, b) + 1;
}

Dim floor_mod(const Dim& a, const Dim& b) { return a - floor_div(a, b) * b; }

Dim product(std::span<const Dim> dims) {
  Dim result = 1;
  for (const Dim& dim : dims) result = result * dim;
  return result;
}

Shape to_shape(std::span<const int64_t> sizes) { return {sizes.begin(), sizes.end()}; }

bool is_constant(const Shape& shape) {
  return std::all_of(shape.begin(), shape.end(), [](const Dim& dim) { return dim.is_constant(); });
}

}  // namespace tenon
