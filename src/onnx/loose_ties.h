// Sizes of different inputs that meet only in broadcasts. Either may then be 1 where the other is not, which a tie
// between them would refuse.
#pragma once

#include "onnx/inputs.h"

namespace tenon::onnx {

/// `tied` with their own names again for those of the `asked` axes that may be 1.
std::vector<SettledInput> with_loose_ties(std::vector<SettledInput> tied, const std::vector<SettledInput>& asked);

/// Whether the import of those takes more inputs than the tied one, at little cost.
bool is_worth_loosening(const Graph& tied, const Graph& loose);

}  // namespace tenon::onnx
