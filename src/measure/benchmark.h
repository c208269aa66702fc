// Times a network, on a GPU or on the CPU.
#pragma once

#include "compiler/build.h"
#include "runtime/engine.h"
#include "runtime/timing.h"

namespace tenon {

struct BenchmarkOptions {
  TimingOptions timing;
  LaunchOptions launch;
  bool layers = false;
  /// If empty, the inputs are random, at the typical shapes but for those that `shapes` names.
  TensorMap inputs;
  std::map<std::string, std::vector<int64_t>> shapes;
};

struct LayerTime {
  StepInfo info;
  double median_ms = 0;
};

struct Benchmark {
  std::string device;
  std::string arch;  ///< Empty on the CPU.
  std::vector<std::pair<std::string, Tensor>> inputs;
  std::vector<double> run_ms;   ///< Ascending.
  int64_t kernels = 0;          ///< Steps of the plan, or nodes of the graph.
  std::vector<StepInfo> steps;  ///< Empty on the CPU.
  /// From an engine's bytes, with the CUDA context made, to the end of the first run. On the CPU, from the model's.
  double load_ms = 0;
  /// What the driver's free memory fell by in that time, without the inputs and outputs.
  int64_t gpu_memory_bytes = 0;
  int64_t weight_bytes = 0;
  std::vector<LayerTime> layers;

  /// The first size of the first input, or 1.
  int64_t batch() const;
  double mean_ms() const;
};

Benchmark benchmark(const ModelFile& file, const BuildRequest& request, const BenchmarkOptions& options);

/// Of ascending samples, interpolating between the two nearest, as NumPy does.
double percentile(std::span<const double> sorted, double percent);

/// The size of the constants that a graph's nodes read.
int64_t weight_bytes(const Graph& graph);
/// A node of a graph, described as a step of a plan is.
StepInfo describe_node(const Graph& graph, const Node& node);

}  // namespace tenon
