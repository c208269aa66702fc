// What a model that Tenon quantised says of that in its metadata, and what a build asks of a model for 8 bits.
#pragma once

#include "compiler/compiler.h"
#include "engine/scales.h"

namespace tenon {

constexpr std::string_view kQuantizationKey = "tenon.quantization";
constexpr std::string_view kTimingOnlyWarning =
    "this model's scales are made up, so its results mean nothing. It is for timing only.";
constexpr std::string_view kUnrecordedScalesWarning =
    "it was stripped by a release that did not record whether its 8-bit scales were made up. Build it again to be "
    "sure.";

struct QuantizationRecord {
  std::string precision;
  std::string scales;                               ///< "samples", "cache" or kPlaceholderScales.
  std::map<std::string, std::string> float_layers;  ///< By name, why each was left in float.
};

/// JSON, without spaces: `scales_of` looks for a part of it.
std::string save_quantization_record(const QuantizationRecord& record);
/// Empty if there is none that can be read: it only ever informs.
QuantizationRecord find_quantization_record(const std::map<std::string, std::string>& metadata);

/// Throws kInvalidArgument if `precision` has 8 bits and the imported network has no scales for them.
void require_scales(const Graph& network, Precision precision, const std::string& model_name);

}  // namespace tenon
