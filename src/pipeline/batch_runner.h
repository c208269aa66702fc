// One batch through all the stages, on the calling thread.
#pragma once

#include "pipeline/pipeline.h"

namespace tenon {

/// What all of a pipeline's runners share. It never changes.
struct Recipe {
  PipelineOptions options;  ///< With every zero replaced.
  std::optional<Preprocessing> preprocessing;
  Signature network;
  std::optional<Signature> decode;  ///< If that program is to run.
  int64_t min_batch = 1;

  /// Throws kInvalidArgument if the executors lack a stage, differ from each other, or do not suit the options.
  static Recipe of(const Executors& executors, PipelineOptions options, std::optional<Preprocessing> preprocessing);

  int64_t batch_for(size_t frames) const { return std::max(static_cast<int64_t>(frames), min_batch); }
  std::vector<int64_t> input_shape(int64_t batch) const;
  /// The outputs that results hold.
  const std::vector<Port>& last_outputs() const { return decode ? decode->outputs : network.outputs; }
  /// The network's output that feeds this input of "decode", unless the options give it.
  std::optional<size_t> output_for(const Port& decode_input) const;
};

/// Belongs to one thread at a time.
class BatchRunner {
 public:
  virtual ~BatchRunner() = default;
  /// Takes results that hold completed frames, and sets their maps and outputs. Adds the time of each stage to `times`
  /// unless that is null, which asks for the lowest latency. Nothing reads the frames once this returns or throws.
  virtual void run(std::span<FrameResult> results, PipelineStats* times) = 0;
};

/// Both arguments must outlive the runner.
std::unique_ptr<BatchRunner> host_runner(Executor& executor, const Recipe& recipe);
std::unique_ptr<BatchRunner> gpu_runner(Executor& executor, const Recipe& recipe);
/// A runner for the executor's kind.
std::unique_ptr<BatchRunner> make_runner(Executor& executor, const Recipe& recipe);

/// Copies each result's row out of a tensor in host memory, or all of one that has no batch axis.
void share_out(const BatchTensor& output, int64_t batch, std::span<FrameResult> results);

}  // namespace tenon
