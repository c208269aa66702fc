// Settles the tuner's close calls by timing the whole network.
//
// A trial repeats one kernel, so its operands are in the L2 cache, its neighbours are itself, and it ends before the
// GPU reaches its limit of power. In the network the cache is as cold as it will be and the clock is that of a long
// run, which favours chains, and kernels that move fewer bytes.
#pragma once

#include "compiler/grouping.h"
#include "compiler/program.h"
#include "tune/tuner.h"

namespace tenon {

/// Tries the rivals of the launches, and the chains that nearly won or lost, and keeps each change that makes the
/// program quicker. `launches` and the first `standings` are those of its lone tasks and then of its chains. It leaves
/// alone a program that is very short or very large, that has host steps, or that made-up inputs say nothing of.
void rehearse(const ProgramSchedule& schedule, std::span<const Chain> chains, std::span<const Standing> standings,
              std::span<Launch> launches, const Target& target, KernelStore& kernels, const TuneOptions& options);

}  // namespace tenon
