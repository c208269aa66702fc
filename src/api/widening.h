// Building again, with more layers in float32, after a run has overflowed.
#pragma once

#include "api/job.h"
#include "runtime/faults.h"

namespace tenon {

/// Gives a new build the stages of one with these settings.
void add_stages_of(const Settings& settings, Graphs& graphs);

/// Whether the job has a model to build from, and the options allow that.
bool can_rebuild(const BuildJob& job, const EngineOptions& options);

struct OverflowCure {
  BuildOptions options;
  std::string why;  ///< A clause that names the layers.
};

/// For a build of the job with `options`, whose network overflowed on `inputs`. Nothing if no widening cures it.
std::optional<OverflowCure> cure_overflow(const BuildJob& job, BuildOptions options, const Overflow& overflow,
                                          const TensorMap& inputs);
void announce_rebuild(const BuildJob& job, std::string_view why);

/// An executor of the job that cures an overflow where it can, says so, and runs again. A Pipeline does the same
/// through it. `first` is given back if it is not on a GPU or the job cannot be rebuilt.
std::shared_ptr<Executor> with_widening(std::shared_ptr<Executor> first, const BuildJob& job,
                                        const EngineOptions& options);

}  // namespace tenon
