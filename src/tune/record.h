// The tuner's timings as rows of a table, which the cost model is fitted to.
#pragma once

#include <string>

#include "kernels/task/group.h"
#include "tune/trial.h"

namespace tenon {

/// Appends, separated by tabs, a line of "layer", its name, how many of the model's layers are like it, the target's
/// multiprocessors and its bytes a microsecond. Then, for each candidate that was right: its family, variant,
/// microseconds and estimate, and if it is tiled the fields of its TileWork and its bytes of memory. Throws kIo.
void record_timings(const std::string& file, const Group& group, int uses, const Target& target,
                    std::span<const Candidate* const> candidates, std::span<const TrialResult> results);

}  // namespace tenon
