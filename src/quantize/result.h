// What the ways to quantise a model share.
#pragma once

#include "quantize/placement.h"
#include "quantize/quantize.h"

namespace tenon::quantization {

/// Throws, with the reasons, if every layer stays in float.
void require_a_layer(const Placement& placement, const std::string& model_name);

/// The written model and its layers. Those that `choice` alone leaves in float get the reason `left_out`. `scales` goes
/// into the metadata.
QuantizedModel finish(const edit::Model& model, const Placement& placement, const Choice& choice,
                      const QuantizeOptions& options, std::string_view scales, const std::string& left_out = {});

}  // namespace tenon::quantization
