// The grids that a group of sites might have.
#pragma once

#include "quantize/placement.h"
#include "quantize/ranges.h"

namespace tenon::quantization {

struct Candidate {
  std::map<int, Grid> grids;  ///< By site.
  RangeMethod method = RangeMethod::kMinMax;
  /// Its squared error counts this many times: more, the more time it costs at run time or the more it clips.
  double handicap = 1;
};

/// The grids that the group starts with.
Candidate first_candidate(const Group& group, const Placement& placement, const Histograms& histograms,
                          const QuantizeOptions& options);

/// That one, then those that the options allow and that differ enough to be worth measuring.
std::vector<Candidate> all_candidates(const Group& group, const Placement& placement, const Histograms& histograms,
                                      const QuantizeOptions& options);

/// The sum of the histograms of the roots among `sites`.
Histogram histogram_of(const std::vector<int>& sites, const Placement& placement, const Histograms& histograms);

}  // namespace tenon::quantization
