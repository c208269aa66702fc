#pragma once

#include "quantize/placement.h"

namespace tenon::quantization {

/// The model that `placement` was made for, with the Q/DQ nodes, 8-bit weights and corrected biases of `choice`.
edit::Model write_model(edit::Model model, const Placement& placement, const Choice& choice, const WeightRule& rule);

}  // namespace tenon::quantization
