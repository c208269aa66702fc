#pragma once

#include <span>
#include <vector>

#include "driver/resources.h"
#include "tenon/runtime.h"

namespace tenon {

/// GPU buffers for a context's ports, in their order.
struct PortBuffers {
  std::vector<DeviceBuffer> inputs;
  std::vector<DeviceBuffer> outputs;
};

/// Sets the context's shapes from `inputs`, uploads them, and allocates the outputs.
PortBuffers upload_ports(Context& context, const TensorMap& inputs);
/// Starts one run on those buffers. Made-up data may overflow, so a caller who uses the outputs checks the context.
void enqueue(Context& context, const PortBuffers& buffers, StreamHandle stream);

/// Pinned copies of the buffers.
std::vector<PinnedBuffer> host_twins(int device, std::span<const DeviceBuffer> buffers);

/// Reorders the samples, of which there must be some.
double median(std::vector<double>& samples);

struct TimingOptions {
  int iterations = 100;  ///< Exactly this many runs are timed.
  int warm_up = 10;      ///< Runs before them.
  /// Each run also copies its inputs from pinned host memory and its outputs back.
  bool host_copies = false;
};

/// The milliseconds of each run, between events on the GPU, at the context's present shapes. Runs are queued back to
/// back, so their sum is the time that all took. A run shorter than about 10 us measures the host's launch rate: to
/// time one small kernel, repeat it within a program.
std::vector<double> time_runs(Context& context, PortBuffers& buffers, const TimingOptions& options = {});

/// The median milliseconds of each step of the context's program, with one step running at a time, in the plan's
/// order. Zero for a skipped step, and the total of its iterations for one in a loop. The sum exceeds a run's time, in
/// which steps overlap. Ignores `host_copies`.
std::vector<double> time_steps(Context& context, const PortBuffers& buffers, const TimingOptions& options = {});
/// The same, with each step's time in every run.
std::vector<std::vector<double>> sample_steps(Context& context, const PortBuffers& buffers,
                                              const TimingOptions& options);

/// The milliseconds of each of `groups` groups of steps, in each run. Neighbouring steps of one group are launched as a
/// run would launch them, in a graph of their own. The graphs take turns in the plan's order, so each finds the data
/// of a real run and none overlaps another. Ignores `host_copies`, and refuses a program with a script.
std::vector<std::vector<double>> sample_groups(Context& context, const PortBuffers& buffers,
                                               std::span<const size_t> group_of_step, size_t groups,
                                               const TimingOptions& options = {});

}  // namespace tenon
