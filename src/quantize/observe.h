// Measuring a network's inner tensors where it runs, so that only the measurements reach the host.
#pragma once

#include "ir/builder.h"
#include "quantize/samples.h"

namespace tenon {

/// A graph that has been made ready to run many times.
using Runner = std::function<TensorMap(const TensorMap& inputs)>;

/// On the environment's GPU, in tf32 and untuned, or else on the CPU.
Runner open_runner(Graph graph, const BuildEnvironment& environment);

/// Calls `body` on each sample in turn, and shows the progress as `title`.
void for_each_sample(std::span<const Sample> samples, std::string_view title, const BuildEnvironment& environment,
                     const std::function<void(const Sample&)>& body);

struct Observer {
  std::string title;  ///< What the progress bar calls it.
  /// Adds nodes that read any of the network's values, and outputs, which replace the network's own.
  std::function<void(Builder& builder)> add_outputs;
  std::function<void(const Sample& sample, const TensorMap& outputs)> receive;
};

/// Runs the network on each sample. It computes only what the observer's outputs need.
void observe(Graph network, std::span<const Sample> samples, const BuildEnvironment& environment,
             const Observer& observer);

/// Reduces all axes but `kept`, and gives a float32 vector.
ValueId reduce_to_axis(Builder& builder, ValueId x, Reduction reduction, int kept);

}  // namespace tenon
