// A dimension as a number, as text and as a postfix program.
#include <algorithm>

#include "base/arithmetic.h"
#include "base/dim_terms.h"
#include "base/error.h"

namespace tenon {
namespace {

using Opcode = DimInstruction::Op;
using Terms = Dim::Terms;

Dim combine(Opcode op, const Dim& a, const Dim& b) {
  switch (op) {
    case Opcode::kAdd: return a + b;
    case Opcode::kMultiply: return a * b;
    case Opcode::kFloorDivide: return floor_div(a, b);
    case Opcode::kMin: return min(a, b);
    case Opcode::kMax: return max(a, b);
    default: fail(ErrorCode::kInvalidArgument, "{} is not an operation", static_cast<int>(op));
  }
}

template <class ValueOfAtom>
int64_t evaluate_terms(const Terms& terms, ValueOfAtom value_of) {
  int64_t sum = 0;
  for (const Terms::Term& term : terms.list) {
    int64_t value = term.coefficient;
    for (const auto& factor : term.factors) value = checked_multiply(value, value_of(*factor));
    sum = checked_add(sum, value);
  }
  return sum;
}

std::string operand_text(const Dim& dim) {
  return dim.is_constant() || dim.symbol() ? dim.to_string() : "(" + dim.to_string() + ")";
}

std::string atom_text(const Terms::Atom& atom) {
  if (atom.op == Opcode::kSymbol) return printable(atom.symbol.name);
  if (atom.op == Opcode::kFloorDivide) return format("floor({}/{})", operand_text(atom.a), operand_text(atom.b));
  return format("{}({}, {})", atom.op == Opcode::kMin ? "min" : "max", atom.a.to_string(), atom.b.to_string());
}

void append_postfix(const Dim& dim, std::vector<DimInstruction>& program) {
  if (dim.is_constant()) {
    program.push_back({Opcode::kConstant, dim.constant()});
    return;
  }
  const size_t start = program.size();
  for (const Terms::Term& term : Terms::of(dim)) {
    const size_t term_start = program.size();
    if (term.coefficient != 1 || term.factors.empty()) program.push_back({Opcode::kConstant, term.coefficient});
    for (const auto& factor : term.factors) {
      const size_t factor_start = program.size();
      if (factor->op != Opcode::kSymbol) {
        append_postfix(factor->a, program);
        append_postfix(factor->b, program);
      }
      program.push_back({factor->op, factor->symbol.index});
      if (factor_start != term_start) program.push_back({Opcode::kMultiply});
    }
    if (term_start != start) program.push_back({Opcode::kAdd});
  }
}

}  // namespace

int64_t Dim::evaluate(std::span<const int64_t> symbol_values) const {
  if (!terms_) return constant_;
  return evaluate_terms(*terms_, [&](const Terms::Atom& atom) {
    if (atom.op != Opcode::kSymbol)
      return combine(atom.op, atom.a.evaluate(symbol_values), atom.b.evaluate(symbol_values)).constant();
    TENON_ASSERT(atom.symbol.index >= 0 && atom.symbol.index < std::ssize(symbol_values));
    return symbol_values[atom.symbol.index];
  });
}

int64_t Dim::typical() const {
  if (!terms_) return constant_;
  return evaluate_terms(*terms_, [](const Terms::Atom& atom) {
    if (atom.op == Opcode::kSymbol) return atom.symbol.typical;
    return combine(atom.op, atom.a.typical(), atom.b.typical()).constant();
  });
}

std::string Dim::to_string() const {
  if (!terms_) return std::to_string(constant_);
  std::string text;
  for (const Terms::Term& term : terms_->list) {
    const bool negative = term.coefficient < 0;
    const std::string magnitude = std::to_string(term.coefficient).substr(negative ? 1 : 0);
    if (!text.empty()) {
      text += negative ? " - " : " + ";
    } else if (negative) {
      text += "-";
    }
    if (term.factors.empty()) {
      text += magnitude;
    } else if (magnitude != "1") {
      text += magnitude + "*";
    }
    text += join(term.factors, "*", [](const auto& factor) { return atom_text(*factor); });
  }
  return text;
}

std::vector<DimInstruction> Dim::to_postfix() const {
  std::vector<DimInstruction> program;
  append_postfix(*this, program);
  return program;
}

Dim Dim::from_postfix(std::span<const DimInstruction> program, std::span<const Symbol> symbols) {
  try {
    if (std::ssize(program) > kMaxDimInstructions)
      fail(ErrorCode::kInvalidFile, "it has {} steps, and the limit is {}", program.size(), kMaxDimInstructions);
    std::vector<Dim> stack;
    for (const auto& [op, operand] : program) {
      if (op == Opcode::kConstant) {
        stack.emplace_back(operand);
      } else if (op == Opcode::kSymbol) {
        if (operand < 0 || operand >= std::ssize(symbols))
          fail(ErrorCode::kInvalidFile, "there is no symbol {}", operand);
        stack.emplace_back(symbols[operand]);
      } else {
        if (stack.size() < 2) fail(ErrorCode::kInvalidFile, "an operation lacks an operand");
        const Dim b = stack.back();
        stack.pop_back();
        stack.back() = combine(op, stack.back(), b);
      }
    }
    if (stack.size() != 1) fail(ErrorCode::kInvalidFile, "it has {} results", stack.size());
    return stack.back();
  } catch (const Error& error) {
    fail(ErrorCode::kInvalidFile, "the formula of a size is damaged: {}", error.what());
  }
}

std::vector<int64_t> evaluate(const Shape& shape, std::span<const int64_t> symbol_values) {
  std::vector<int64_t> sizes(shape.size());
  std::transform(shape.begin(), shape.end(), sizes.begin(),
                 [&](const Dim& dim) { return dim.evaluate(symbol_values); });
  return sizes;
}

std::vector<int64_t> typical(const Shape& shape) {
  std::vector<int64_t> sizes(shape.size());
  std::transform(shape.begin(), shape.end(), sizes.begin(), [](const Dim& dim) { return dim.typical(); });
  return sizes;
}

std::string to_string(const Shape& shape) {
  return "[" + join(shape, ", ", [](const Dim& dim) { return dim.to_string(); }) + "]";
}

}  // namespace tenon
