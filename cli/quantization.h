// What `tenon quantize` shares with the commands that build in 8 bits.
#pragma once

#include "options.h"
#include "quantize/quantize.h"

namespace tenon::cli {

/// Throws UsageError if several sources are given, or with `needs_one` none.
void check_scale_options(const Arguments& arguments, bool needs_one);

/// Those of --calibration.
Samples samples_from(const Arguments& arguments, const SourceModel& model, const ImportOptions& import);

/// With the scales from the source given. `samples` are needed for --calibration.
QuantizedModel quantize_as_asked(const Arguments& arguments, const SourceModel& model,
                                 const std::optional<Samples>& samples, const QuantizeOptions& options,
                                 const BuildRequest& request);

/// Such as "20 of 21 layers in int8, with an error of 0.031 on 16 samples held out".
std::string summary_of(const QuantizedModel& result, Precision precision);

}  // namespace tenon::cli
