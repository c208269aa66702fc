// The two halves of `open_samples`. `paths` are sorted, and not empty.
#pragma once

#include "quantize/samples.h"

namespace tenon {

Samples image_samples(const std::vector<std::string>& paths, const SourceModel& model, const SampleOptions& options);
Samples array_samples(const std::vector<std::string>& paths, const SourceModel& model, const SampleOptions& options);

/// Tells the user if `spread_of` leaves some of `count` samples out.
void announce_spread(size_t count, const SampleOptions& options);

}  // namespace tenon
