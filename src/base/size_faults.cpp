#include "base/size_faults.h"

#include <set>

#include "base/error.h"

namespace tenon {

std::optional<std::string> limited_node(const Symbol& symbol) {
  const size_t dot = symbol.name.rfind('.');
  if (dot == std::string::npos || symbol.name.substr(dot + 1) != format("{}#{}", kLimitedRole, symbol.index))
    return std::nullopt;
  return symbol.name.substr(0, dot);
}

void fail_out_of_range(const Symbol& symbol, int64_t value) {
  if (const std::optional<std::string> node = limited_node(symbol); node && value > symbol.max)
    throw BoundPassed(format("with these inputs, node {} needs a size of {}, and its bound is {}. Build with a "
                             "--max-size of at least {}",
                             quote(*node), value, symbol.max, value),
                      *node, value);
  fail(ErrorCode::kInvalidArgument,
       "with these inputs, {} reaches {}, outside its range of {}..{}. docs/models.md says what sets that range",
       quote(symbol.name), value, symbol.min, symbol.max);
}

void check_sizes(const Symbol& symbol, const Dim& formula, std::span<const Symbol> symbols,
                 std::span<const int64_t> symbol_values) {
  if (!symbol.name.starts_with(kCheckPrefix) || formula.evaluate(symbol_values) == 0) return;
  const auto describe = [&](int index) { return format("{} is {}", quote(symbols[index].name), symbol_values[index]); };
  fail(ErrorCode::kInvalidArgument, "{}, but with these inputs {}. Give inputs that fit together",
       printable(symbol.name.substr(kCheckPrefix.size())),
       formula.is_constant() ? "that does not hold" : join(symbols_in(formula), " and ", describe));
}

std::vector<int> symbols_in(const Dim& dim) {
  std::set<int> found;
  for (const auto& [op, operand] : dim.to_postfix())
    if (op == DimInstruction::Op::kSymbol) found.insert(static_cast<int>(operand));
  return {found.begin(), found.end()};
}

}  // namespace tenon
