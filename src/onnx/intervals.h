// How large the elements of a tensor can be, as far as the graph shows.
#pragma once

#include <limits>

#include "onnx/folding.h"

namespace tenon::onnx {

struct Interval {
  double low = -std::numeric_limits<double>::infinity();
  double high = std::numeric_limits<double>::infinity();
};

/// It ignores NaN and wide integers that wrap, so what rests on it must still be checked during the run.
Interval interval_of(const Graph& graph, Folder& folder, ValueId value);

}  // namespace tenon::onnx
