// What a check of precision found, as the cache keeps it.
#pragma once

#include "compiler/check/record.h"
#include "compiler/check/widening.h"

namespace tenon {

struct Verdict {
  NodeNames widened;
  CheckRecord record;
};

/// All that a verdict depends on.
std::string verdict_key(const SourceModel& source, const BuildOptions& options, const TrialSite& site,
                        const std::vector<TensorMap>& probes);

/// Says what was widened beyond `options`, and if the check failed or could not be made.
void announce_verdict(const Verdict& verdict, const Graph& imported, const BuildOptions& options,
                      const BuildEnvironment& environment);

std::string save_verdict(const Verdict& verdict);
/// Nothing if the text is damaged in any way, since the check can be made again.
std::optional<Verdict> read_verdict(std::string_view text);

}  // namespace tenon
