// One element of a small tensor as a formula, so that the sizes in a list can each be settled in their own way.
#pragma once

#include "onnx/folding.h"

namespace tenon::onnx {

/// The expression of a Map with no axes, which fetches from `inputs`. Without inputs it follows from sizes alone.
struct ElementFormula {
  std::vector<ValueId> inputs;
  Expr expr;
};

/// Element `index`, in row-major order, of a value whose shape is constant. It looks through the maps and views of
/// small tensors, and is a literal if it needs neither data nor a dynamic size.
ElementFormula formula_of(const Graph& graph, Folder& folder, ValueId value, int64_t index);

}  // namespace tenon::onnx
