#include "measure/benchmark.h"

#include <algorithm>
#include <chrono>
#include <numeric>

#include "compiler/check/trial_inputs.h"
#include "cpu/cpu.h"
#include "driver/device.h"

namespace tenon {
namespace {

template <class Action>
double milliseconds_of(Action action) {
  const auto start = std::chrono::steady_clock::now();
  action();
  return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();
}

/// Chooses the inputs, checks them and records them in `result`.
TensorMap take_inputs(const Signature& signature, const BenchmarkOptions& options, Benchmark& result) {
  TensorMap inputs = options.inputs.empty() ? random_inputs(signature, options.shapes) : options.inputs;
  const std::vector<Tensor> ordered = order_inputs(signature, inputs);
  for (size_t port = 0; port < ordered.size(); ++port)
    result.inputs.emplace_back(signature.inputs[port].name, ordered[port]);
  return inputs;
}

Benchmark on_gpu(const EngineFile& file, int device, const BenchmarkOptions& options) {
  const std::optional<int> plan = best_plan(file, device_info(device));
  // With no plan that fits, loading throws the error that says why.
  if (!plan) engine_from_file(file, device);
  const Plan outline = file.plan_outline(plan.value());
  const Program& network = outline.programs.front();
  Benchmark result{.device = device_info(device).name, .arch = outline.arch, .kernels = std::ssize(network.steps)};
  for (const Step& step : network.steps) result.steps.push_back(step.info);
  const TensorMap inputs = take_inputs(network.signature, options, result);

  const Stream stream(device);  // Makes the CUDA context, which is no part of the load.
  const auto free_before = static_cast<int64_t>(free_device_bytes(device));
  std::optional<Context> context;
  result.load_ms = milliseconds_of([&] {
    const Engine engine = engine_from_file(file, device, options.launch);
    result.weight_bytes = static_cast<int64_t>(engine.constant_bytes());
    context.emplace(engine);
  });
  PortBuffers buffers = upload_ports(*context, inputs);
  result.load_ms += milliseconds_of([&] {
    enqueue(*context, buffers, stream.handle());
    stream.synchronize();
  });
  // Only given inputs are owed right results.
  if (!options.inputs.empty()) context->check();
  // The driver hands out memory in large pages, so the buffers are freed rather than their sizes subtracted.
  buffers = {};
  result.gpu_memory_bytes = std::max<int64_t>(0, free_before - static_cast<int64_t>(free_device_bytes(device)));

  buffers = upload_ports(*context, inputs);
  result.run_ms = time_runs(*context, buffers, options.timing);
  if (options.layers) {
    const std::vector<double> medians = time_steps(*context, buffers, options.timing);
    for (size_t step = 0; step < medians.size(); ++step)
      result.layers.push_back({network.steps[step].info, medians[step]});
  }
  return result;
}

std::vector<LayerTime> time_nodes(const Graph& graph, const TensorMap& inputs, int iterations) {
  std::vector<Tensor> values(graph.values.size());
  std::vector<std::vector<int64_t>> shapes;
  shapes.reserve(graph.inputs.size());
  for (const auto& [name, id] : graph.inputs) shapes.push_back((values[id] = inputs.at(name)).shape());
  std::vector<int64_t> symbol_values = bind_symbols(signature_of(graph), shapes);
  const Uses uses(graph);
  std::vector<LayerTime> layers;
  for (const Node& node : graph.nodes) {
    std::vector<Tensor> operands;
    operands.reserve(node.inputs.size());
    for (const ValueId id : node.inputs) operands.push_back(graph[id].constant.value_or(values[id]));
    std::vector<Tensor> results;
    std::vector<double> samples(iterations);
    for (double& sample : samples)
      sample = milliseconds_of([&] { results = cpu::run_step(graph, node, operands, symbol_values); });
    for (size_t i = 0; i < results.size(); ++i) values[node.outputs[i]] = results[i];
    for (const ValueId id : node.inputs) {
      if (uses.consumers[id].back() == std::ssize(layers)) values[id] = Tensor();
    }
    std::ranges::sort(samples);
    layers.push_back({describe_node(graph, node), percentile(samples, 50)});
  }
  return layers;
}

Benchmark on_cpu(const ModelFile& file, const BuildRequest& request, const BenchmarkOptions& options) {
  Benchmark result{.device = "cpu"};
  Graph graph;
  result.load_ms = milliseconds_of([&] { graph = std::move(graphs_for_cpu(file, request).programs.front().graph); });
  const TensorMap inputs = take_inputs(signature_of(graph), options, result);
  const auto run = [&] { cpu::run(graph, inputs); };
  // There is no clock to ramp up and no graph to build, so the first run is warm-up enough.
  result.load_ms += milliseconds_of(run);
  result.kernels = std::ssize(graph.nodes);
  result.weight_bytes = weight_bytes(graph);
  while (std::ssize(result.run_ms) < options.timing.iterations) result.run_ms.push_back(milliseconds_of(run));
  if (options.layers) result.layers = time_nodes(graph, inputs, options.timing.iterations);
  return result;
}

}  // namespace

int64_t Benchmark::batch() const {
  return inputs.empty() || inputs.front().second.rank() == 0 ? 1 : inputs.front().second.shape().front();
}

double Benchmark::mean_ms() const {
  return std::accumulate(run_ms.begin(), run_ms.end(), 0.0) / static_cast<double>(run_ms.size());
}

Benchmark benchmark(const ModelFile& file, const BuildRequest& request, const BenchmarkOptions& options) {
  const std::optional<int> device = request.environment.device;
  Benchmark result =
      device ? on_gpu(engine_for_device(file, request), *device, options) : on_cpu(file, request, options);
  std::ranges::sort(result.run_ms);
  return result;
}

double percentile(std::span<const double> sorted, double percent) {
  TENON_ASSERT(!sorted.empty());
  const double position = percent / 100 * static_cast<double>(sorted.size() - 1);
  const auto below = static_cast<size_t>(position);
  const double above = sorted[std::min(below + 1, sorted.size() - 1)];
  return sorted[below] + (above - sorted[below]) * (position - static_cast<double>(below));
}

int64_t weight_bytes(const Graph& graph) {
  const Uses uses(graph);
  size_t bytes = 0;
  for (size_t id = 0; id < graph.values.size(); ++id) {
    if (graph.values[id].constant && !uses.consumers[id].empty()) bytes += graph.values[id].constant->size_bytes();
  }
  return static_cast<int64_t>(bytes);
}

StepInfo describe_node(const Graph& graph, const Node& node) {
  return {.name = format("{} {}", name_of(node.op), to_string(graph[node.output()].shape)),
          .origins = node.origins,
          .primitive = std::string(name_of(node.op))};
}

}  // namespace tenon
