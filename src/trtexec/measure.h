// Times runs as trtexec does: for a duration, with the copies of one run overlapping the work of its neighbours.
#pragma once

#include "runtime/executor.h"
#include "trtexec/options.h"

namespace tenon::trtexec {

struct Interval {
  double start_ms = 0;  ///< Since the warm-up began.
  double ms = 0;

  double end_ms() const { return start_ms + ms; }
};

struct RunTimes {
  Interval enqueue, upload, compute, download;

  double latency_ms() const { return upload.ms + compute.ms + download.ms; }
};

struct Measurement {
  std::vector<RunTimes> runs;  ///< Those after the warm-up, in the order that they started.
  int64_t warm_up_runs = 0;
};

/// On the CPU there is one stream, and nothing to copy or to enqueue.
Measurement measure(Executor& executor, const TensorMap& inputs, const RunOptions& options);

}  // namespace tenon::trtexec
