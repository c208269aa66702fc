#pragma once

#include "compiler/check/check.h"

namespace tenon {

/// The options' probes as whole and valid inputs of the graph. Past the first few dozen rows, the rest are left out.
std::vector<TensorMap> fitted_probes(const Graph& imported, const CheckOptions& options);

}  // namespace tenon
