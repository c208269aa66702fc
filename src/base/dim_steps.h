#pragma once

#include "base/dim.h"

namespace tenon {

/// step * symbol + offset, the form of an input's dynamic size. The step is 1 unless a model works only for some sizes,
/// such as the multiples of 32.
struct SteppedSize {
  int symbol = 0;
  int64_t step = 1;
  int64_t offset = 0;  ///< Less than the step.

  bool reaches(int64_t size) const { return size % step == offset; }
  int64_t symbol_value(int64_t size) const { return size / step; }
};

/// Empty for a constant, and for a dimension of any other form.
std::optional<SteppedSize> as_stepped(const Dim& dim);

/// Such as "224", "1..64" or "64..640 in steps of 32".
std::string describe_range(const Dim& dim);

}  // namespace tenon
