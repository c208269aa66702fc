#pragma once

#include <functional>

#include "onnx/inputs.h"

namespace tenon::onnx {

/// The second argument is `SizeRules::is_last_resort`.
using ImportByRules = std::function<ImportedModel(const std::vector<SettledInput>&, bool)>;

/// Imports with the ranges as given or, failing that, with the part of them for which the model's sizes agree.
///
/// A network that halves a height five times and doubles it again works only in steps of 32, a table of positions
/// limits a length, and two inputs may need the same length though the model names it twice. ONNX records none of
/// these, so they are found by trial. A wrong guess
/// cannot give a wrong answer, because an import proves that the sizes agree for every value that it admits. If no
/// part is found, the ranges stay whole and the sizes are checked in each run.
ImportedModel import_within_ranges(const std::vector<SettledInput>& inputs, const ImportByRules& import);

}  // namespace tenon::onnx
