#include "quantize/observe.h"

#include <algorithm>
#include <numeric>

#include "cpu/cpu.h"
#include "driver/device.h"
#include "passes/passes.h"
#include "runtime/engine.h"

namespace tenon {
namespace {

/// Moves each node from `first_added` on to just after the last one that it reads, so that tensors die as early as
/// they would unobserved.
void interleave(Graph& graph, size_t first_added) {
  const Uses uses(graph);
  std::vector<int> place(graph.nodes.size());
  std::iota(place.begin(), place.end(), 0);
  std::vector<int> order = place;
  for (size_t i = first_added; i < graph.nodes.size(); ++i) {
    place[i] = -1;
    for (const ValueId id : graph.nodes[i].inputs)
      if (uses.producer[id] >= 0) place[i] = std::max(place[i], place[uses.producer[id]]);
    // A generated tensor may have a size that a host step sets.
    if (graph.nodes[i].inputs.empty() && !is_constant(graph[graph.nodes[i].output()].shape))
      place[i] = static_cast<int>(i);
  }
  std::ranges::stable_sort(order, {}, [&](int node) { return place[node]; });
  std::vector<Node> nodes;
  nodes.reserve(order.size());
  for (const int node : order) nodes.push_back(std::move(graph.nodes[node]));
  graph.nodes = std::move(nodes);
}

}  // namespace

Runner open_runner(Graph graph, const BuildEnvironment& environment) {
  if (!environment.device) {
    optimize(graph);
    return [graph = std::move(graph)](const TensorMap& inputs) { return cpu::run(graph, inputs); };
  }
  // The engine runs some hundred times, which would not repay tuning.
  BuildEnvironment untuned = environment;
  untuned.architectures = {native_arch(device_info(*environment.device))};
  untuned.device.reset();
  const EngineContents contents = {.plans = compile({{std::string(kNetworkProgram), std::move(graph)}}, {}, untuned)};
  const EngineFile engine(serialize_engine(contents), "the calibration engine");
  const std::shared_ptr<Executor> executor = gpu_executor(engine_from_file(engine, *environment.device));
  return [executor](const TensorMap& inputs) { return executor->run(inputs); };
}

void for_each_sample(std::span<const Sample> samples, std::string_view title, const BuildEnvironment& environment,
                     const std::function<void(const Sample&)>& body) {
  const int total = static_cast<int>(samples.size());
  for (int done = 0; done <= total; ++done) {
    if (environment.progress) environment.progress(title, done, total);
    if (done < total) body(samples[done]);
  }
}

void observe(Graph network, std::span<const Sample> samples, const BuildEnvironment& environment,
             const Observer& observer) {
  const size_t first_added = network.nodes.size();
  network.outputs.clear();
  Builder builder(network);
  builder.set_origins({"observer"});
  observer.add_outputs(builder);
  interleave(network, first_added);
  const Runner run = open_runner(std::move(network), environment);
  for_each_sample(samples, observer.title, environment,
                  [&](const Sample& sample) { observer.receive(sample, run(sample.read())); });
}

ValueId reduce_to_axis(Builder& builder, ValueId x, Reduction reduction, int kept) {
  const Shape shape = builder.graph()[x].shape;
  std::vector<int> axes;
  for (int axis = 0; axis < std::ssize(shape); ++axis)
    if (axis != kept) axes.push_back(axis);
  x = builder.cast(x, DType::kF32);
  return builder.reshape(axes.empty() ? x : builder.reduce(x, reduction, axes), {shape[kept]});
}

}  // namespace tenon
