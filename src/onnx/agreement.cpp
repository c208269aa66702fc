#include "onnx/agreement.h"

#include <algorithm>
#include <set>

#include "base/size_faults.h"
#include "onnx/conditions.h"
#include "onnx/host_steps.h"
#include "onnx/importer.h"
#include "onnx/operators/common.h"

namespace tenon::onnx {
namespace {

bool is_found_in_run(Lowering& n, const Dim& size) {
  const std::vector<int> symbols = symbols_in(size);
  return !symbols.empty() && symbols.back() >= n.importer().input_symbols();
}

std::set<std::pair<int64_t, int64_t>> ranges_in(Lowering& n, const Dim& size) {
  std::set<std::pair<int64_t, int64_t>> ranges;
  for (const int symbol : symbols_in(size))
    ranges.emplace(n.graph().symbols[symbol].min, n.graph().symbols[symbol].max);
  return ranges;
}

bool can_be_equal(const Dim& a, const Dim& b) { return (a - b).min() <= 0 && (a - b).max() >= 0; }
bool can_be_one(const Dim& size) { return can_be_equal(size, 1); }

/// Such as a cache's length plus the new tokens', which a mask is meant to match and not to stretch.
bool sums_input_sizes(Lowering& n, const Dim& size, const Dim& other) {
  return symbols_in(size).size() > 1 && other.symbol() && !is_found_in_run(n, size) && !is_found_in_run(n, other) &&
         std::ranges::all_of(size.to_postfix(),
                             [](const DimInstruction& step) { return step.op <= DimInstruction::Op::kAdd; });
}

std::optional<Dim> broadcast_size(Lowering& n, const Dim& a, const Dim& b) {
  if (a == b || b == 1) return a;
  if (a == 1) return b;
  if (a.is_constant() && b.is_constant()) return std::nullopt;
  if (value_in_branch(n, a - b) == 0) return tighter(a, b);
  if (value_in_branch(n, b) == 1) return a;
  if (value_in_branch(n, a) == 1) return b;
  const bool a_stretches = can_be_one(a) && !sums_input_sizes(n, a, b);
  const bool b_stretches = can_be_one(b) && !sums_input_sizes(n, b, a);
  if (!a_stretches && !b_stretches) return take_as_equal(n, a, b) ? std::optional(tighter(a, b)) : std::nullopt;
  if (!may_check(n, a, b) && !n.importer().is_last_resort()) return std::nullopt;

  const Dim neither_is_one = min(a_stretches ? 1 - is_one(a) : 1, b_stretches ? 1 - is_one(b) : 1);
  check_in_run(n, (a - b) * neither_is_one,
               tenon::format("the sizes {} and {}{}", a.to_string(), b.to_string(), kToBroadcast));
  if (a_stretches != b_stretches) return a_stretches ? b : a;
  if (a.min() > 0 && b.min() > 0) return max(a, b);
  return derive(n, a + is_one(a) * (b - a), {0, std::max(a.typical(), b.typical()), std::max(a.max(), b.max())});
}

}  // namespace

bool may_check(Lowering& n, const Dim& a, const Dim& b) {
  if (!n.importer().size_rules() || (a.is_constant() && b.is_constant())) return false;
  // A body may never run at the sizes that do not suit it.
  if (n.importer().open_bodies() > 0 || is_found_in_run(n, a) || is_found_in_run(n, b)) return true;
  // A model that fixes the size would fail nearly every run.
  if (a.is_constant() || b.is_constant()) return false;
  // Steps, limits and ties relate only sizes that have the same ranges.
  return n.importer().is_last_resort() || ranges_in(n, a) != ranges_in(n, b);
}

void check_in_run(Lowering& n, const Dim& zero, std::string_view need) {
  if (value_in_branch(n, zero) == 0 || is_checked(n, zero)) return;
  add_check(n, zero, tenon::format("{}node {} needs {}", kCheckPrefix, quote(n.origin()), need));
}

bool is_checked(Lowering& n, const Dim& zero) {
  return std::ranges::any_of(n.graph().nodes, [&](const tenon::Node& node) {
    const Derive* step = node.as<Derive>();
    return step && step->value == zero && n.graph().symbols[step->symbol].max == 0;
  });
}

Dim is_one(const Dim& size) { return 1 - min(max(size - 1, 1 - size), 1); }

bool take_as_equal(Lowering& n, const Dim& a, const Dim& b) {
  if (a == b) return true;
  if (!can_be_equal(a, b) || !may_check(n, a, b)) return false;
  if (!is_checked(n, b - a))
    check_in_run(n, a - b, tenon::format("the sizes {} and {} to be equal", a.to_string(), b.to_string()));
  return true;
}

Dim tighter(const Dim& a, const Dim& b) { return !a.is_constant() && (b.is_constant() || b.max() < a.max()) ? b : a; }

Dim non_negative(Lowering& n, const Dim& size) {
  if (size.min() >= 0 || !may_check(n, size, 0) || max(size, 0) == size) return size;
  check_in_run(n, min(size, 0), tenon::format("the size {} to be at least 0", size.to_string()));
  // The plain form proves more, but a node's rules are tried at these values.
  for (const auto sample : {&Symbol::min, &Symbol::typical, &Symbol::max}) {
    std::vector<int64_t> values;
    for (const Symbol& symbol : n.graph().symbols) values.push_back(symbol.*sample);
    if (size.evaluate(values) < 0) return max(size, 0);
  }
  return size;
}

ValueId restated(Lowering& n, ValueId x, const Shape& shape) {
  if (n.shape(x) == shape) return x;
  return n.map({x}, n.dtype(x), shape, Expr::fetch(0, n.dtype(x), indices(0, n.rank(x))));
}

ValueId conformed(Lowering& n, ValueId x, const Shape& shape) {
  const auto agree = [&](const Dim& a, const Dim& b) { return take_as_equal(n, a, b); };
  return std::ranges::equal(n.shape(x), shape, agree) ? restated(n, x, shape) : x;
}

ValueId conformed(Lowering& n, ValueId x, int axis, const Dim& size) {
  Shape shape = n.shape(x);
  shape[axis] = size;
  return conformed(n, x, shape);
}

Shape broadcast_in_run(Lowering& n, const Shape& a, const Shape& b) {
  Shape result = a.size() >= b.size() ? a : b;
  for (size_t back = 1; back <= std::min(a.size(), b.size()); ++back) {
    const std::optional<Dim> size = broadcast_size(n, a[a.size() - back], b[b.size() - back]);
    if (!size) return broadcast_shapes(a, b);
    result[result.size() - back] = *size;
  }
  return result;
}

ValueId stretched(Lowering& n, ValueId x, const Shape& shape) {
  Shape own = n.shape(x);
  for (size_t back = 1; back <= own.size(); ++back)
    if (Dim& size = own[own.size() - back]; size != 1) size = shape[shape.size() - back];
  return restated(n, x, own);
}

}  // namespace tenon::onnx
