#include "onnx/conditions.h"

#include <algorithm>
#include <set>

#include "base/size_faults.h"
#include "onnx/importer.h"

namespace tenon::onnx {
namespace {

/// Every combination of the symbols' values is tried, which is exact for any formula.
constexpr double kMostCombinations = 1 << 17;

/// Steps `values` to the next combination. False after the last.
bool advance(std::vector<int64_t>& values, const std::set<int>& varied, const std::vector<Symbol>& symbols) {
  for (const int symbol : varied) {
    if (++values[symbol] <= symbols[symbol].max) return true;
    values[symbol] = symbols[symbol].min;
  }
  return false;
}

}  // namespace

std::optional<int64_t> value_in_branch(Lowering& n, const Dim& size) {
  if (size.is_constant()) return size.constant();
  const std::vector<Symbol>& symbols = n.graph().symbols;
  const std::vector<int> own = symbols_in(size);
  std::set<int> varied(own.begin(), own.end());
  std::vector<std::pair<Dim, bool>> bearing;
  for (const auto& [condition, taken] : n.importer().answers()) {
    if (condition == size) return taken ? 1 : 0;
    const std::vector<int> its = symbols_in(condition);
    if (std::ranges::find_first_of(its, own) == its.end()) continue;
    varied.insert(its.begin(), its.end());
    bearing.emplace_back(condition, taken);
  }
  double combinations = 1;
  for (const int symbol : varied) combinations *= static_cast<double>(symbols[symbol].max - symbols[symbol].min + 1);
  if (bearing.empty() || combinations > kMostCombinations) return std::nullopt;

  std::vector<int64_t> values(symbols.size());
  std::ranges::transform(symbols, values.begin(), &Symbol::min);
  const auto holds = [&](const auto& answer) { return (answer.first.evaluate(values) != 0) == answer.second; };
  std::optional<int64_t> found;
  try {
    do {
      if (!std::ranges::all_of(bearing, holds)) continue;
      const int64_t value = size.evaluate(values);
      if (found.value_or(value) != value) return std::nullopt;
      found = value;
    } while (advance(values, varied, symbols));
  } catch (const Error&) {
    return std::nullopt;  // A division by a size that is 0.
  }
  return found;
}

InBranch::InBranch(Lowering& n, const Dim& condition, bool taken) : importer_(n.importer()) {
  importer_.answers().emplace_back(condition, taken);
}

InBranch::~InBranch() { importer_.answers().pop_back(); }

}  // namespace tenon::onnx
