#pragma once

#include "quantize/quantize.h"

namespace tenon {

/// An SVG document with a bar for each layer's error, on a logarithmic axis.
std::string plot_sensitivity(const QuantizedModel& result, const QuantizeOptions& options);

}  // namespace tenon
