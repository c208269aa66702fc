// `tenon bench --frame`: the whole way from a frame in memory to its results on the host.
#pragma once

#include "command.h"

namespace tenon::cli {

std::vector<Option> frame_bench_options();
/// Throws UsageError if one of those is given without --frame.
bool benches_frames(const Arguments& arguments);
int bench_frames(const Arguments& arguments, int iterations);

}  // namespace tenon::cli
