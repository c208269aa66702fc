#include "base/dim_steps.h"

#include "base/dim_terms.h"
#include "base/format.h"

namespace tenon {

std::optional<SteppedSize> as_stepped(const Dim& dim) {
  if (dim.is_constant()) return std::nullopt;
  if (const std::optional<int> symbol = dim.symbol()) return SteppedSize{*symbol};
  const std::vector<Dim::Terms::Term> terms = Dim::Terms::of(dim);
  const auto& [step, factors] = terms.front();
  const bool has_offset = terms.back().factors.empty();
  const int64_t offset = has_offset ? terms.back().coefficient : 0;
  if (terms.size() != (has_offset ? 2 : 1) || factors.size() != 1 || factors[0]->op != DimInstruction::Op::kSymbol ||
      offset < 0 || offset >= step)
    return std::nullopt;
  return SteppedSize{factors[0]->symbol.index, step, offset};
}

std::string describe_range(const Dim& dim) {
  if (dim.is_constant()) return dim.to_string();
  const int64_t step = as_stepped(dim).value_or(SteppedSize()).step;
  return format("{}..{}{}", dim.min(), dim.max(), step == 1 ? "" : format(" in steps of {}", step));
}

}  // namespace tenon
