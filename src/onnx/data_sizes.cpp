#include "onnx/data_sizes.h"

#include <algorithm>

#include "base/size_faults.h"
#include "onnx/agreement.h"
#include "onnx/element_formula.h"
#include "onnx/host_steps.h"
#include "onnx/importer.h"
#include "onnx/intervals.h"
#include "onnx/operators/common.h"
#include "onnx/size_table.h"

namespace tenon::onnx {
namespace {

/// A greater bound would ask for more memory than is worth having, so it counts as none.
constexpr double kLargestUsefulBound = 1 << 24;

/// One element of a list, as an int64 scalar, and what is known of it before the run.
struct SizeSource {
  ValueId number = 0;  ///< Unless it is known.
  std::optional<Dim> known;
  std::optional<SizeTable> table;
};

SizeSource source_of(Lowering& n, ValueId list, int64_t index) {
  if (const std::optional<Shape> all = known_sizes(n, list)) return {.known = all->at(index)};
  const ElementFormula formula = formula_of(n.graph(), n.importer().folder(), list, index);
  const Expr integer = cast(formula.expr, DType::kI64);
  SizeSource source = {n.map(formula.inputs, DType::kI64, {}, integer)};
  if (const std::optional<Shape> known = known_sizes(n, source.number)) {
    source.known = known->front();
  } else if (formula.inputs.empty()) {
    source.table = tabulate(integer, n.graph().symbols);
    if (source.table) source.known = source.table->exactly;
  }
  return source;
}

Interval interval_of_source(Lowering& n, const SizeSource& source) {
  if (source.known) return {static_cast<double>(source.known->min()), static_cast<double>(source.known->max())};
  if (!source.table) return interval_of(n.graph(), n.importer().folder(), source.number);
  return {static_cast<double>(source.table->least), static_cast<double>(source.table->most)};
}

Dim measured_size(Lowering& n, const SizeSource& source, std::optional<int64_t> most) {
  const SizeRules* rules = n.importer().size_rules();
  if (!rules) return n.known_dim(source.number);
  const Interval interval = interval_of_source(n, source);
  if (interval.high <= kLargestUsefulBound)
    most = std::min(most.value_or(INT64_MAX), static_cast<int64_t>(std::max(interval.high, 0.0)));

  auto given = rules->max_sizes.find(n.origin());
  if (!most && given == rules->max_sizes.end()) given = rules->max_sizes.find("");
  const int64_t limit = given != rules->max_sizes.end() ? given->second : most.value_or(kGuessedMaxSize);
  const bool is_limited = !most || limit < *most;
  const int64_t high = is_limited ? limit : *most;
  // A range of one value would make a constant of a size that another bound lets vary.
  const auto low =
      static_cast<int64_t>(std::clamp(interval.low, 0.0, static_cast<double>(is_limited ? high - 1 : high)));
  const int64_t typical = source.table ? source.table->typical : low + (high - low + 1) / 2;
  return measure_within(n, source.number, is_limited ? kLimitedRole : "size", {low, typical, high});
}

}  // namespace

int64_t count_of_sizes(Lowering& n, ValueId list) {
  constexpr int64_t kMostSizes = 4096;
  const Dim count = product(n.shape(list));
  if (!count.is_constant() || count.constant() > kMostSizes)
    fail(ErrorCode::kUnsupported, "{} should be a list of at most {} sizes and of a fixed length, but has the shape {}",
         quote(n.graph()[list].name), kMostSizes, to_string(n.shape(list)));
  return count.constant();
}

std::optional<Shape> known_sizes(Lowering& n, ValueId list) {
  constexpr int64_t kMostKnown = 1 << 20;
  require(product(n.shape(list)).max() <= kMostKnown, "{} is too long for a list of sizes",
          quote(n.graph()[list].name));
  return n.importer().folder().dims(list);
}

std::optional<Dim> known_size(Lowering& n, ValueId list, int64_t index) { return source_of(n, list, index).known; }

ValueId element_alone(Lowering& n, ValueId list, int64_t index) {
  const ElementFormula formula = formula_of(n.graph(), n.importer().folder(), list, index);
  return n.map(formula.inputs, n.dtype(list), {}, formula.expr);
}

bool may_be_negative(Lowering& n, ValueId list, int64_t index) {
  return interval_of_source(n, source_of(n, list, index)).low < 0;
}

Dim size_at(Lowering& n, ValueId list, int64_t index, std::optional<int64_t> most) {
  const SizeSource source = source_of(n, list, index);
  return source.known ? non_negative(n, *source.known) : measured_size(n, source, most);
}

Shape sizes_in(Lowering& n, ValueId list, std::optional<int64_t> most) {
  Shape sizes;
  if (const std::optional<Shape> known = known_sizes(n, list)) {
    for (const Dim& size : *known) sizes.push_back(non_negative(n, size));
  } else {
    for (int64_t i = 0; i < count_of_sizes(n, list); ++i) sizes.push_back(size_at(n, list, i, most));
  }
  return sizes;
}

Dim signed_size_at(Lowering& n, ValueId list, int64_t index, int64_t least) {
  const SizeSource source = source_of(n, list, index);
  if (source.known) return *source.known;
  if (interval_of_source(n, source).low >= 0) return measured_size(n, source, std::nullopt);
  const auto part = [&](bool positive) {
    return SizeSource{
        n.elementwise({source.number}, [&](Exprs e) { return max(positive ? e[0] : -e[0], e[0].like(0)); })};
  };
  const Dim above = measured_size(n, part(true), std::nullopt);
  return above - measured_size(n, part(false), -least);
}

}  // namespace tenon::onnx
