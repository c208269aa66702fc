// A float model's way to 8 bits, as the options ask for it.
#pragma once

#include "api/options.h"
#include "quantize/quantize.h"

namespace tenon {

/// Those of `options.scales.calibration`, preprocessed as the options say. Nothing if it is empty.
std::optional<Samples> samples_for(const SourceModel& model, const EngineOptions& options);

/// On the samples if there are any, else with the options' cache, else with made-up scales.
QuantizedModel quantize_as_asked(const SourceModel& model, const std::optional<Samples>& samples,
                                 const QuantizeOptions& method, const EngineOptions& options,
                                 const BuildRequest& request);

/// Such as "20 of 21 layers in int8, with an error of 0.031 on 16 samples held out".
std::string summary_of(const QuantizedModel& result, Precision precision);

/// The Q/DQ model that the options make of the file, or the file itself if they give no scales.
/// A `check` with no probes gets a few of the samples.
ModelFile with_scales(ModelFile file, const EngineOptions& options, const BuildRequest& request,
                      CheckOptions* check = nullptr);

/// Throws kInvalidArgument if the file's scales are made up, unless the options are for timing only.
void check_scales_are_real(const ModelFile& file, const EngineOptions& options);

}  // namespace tenon
