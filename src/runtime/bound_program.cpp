#include "runtime/bound_program.h"

#include "driver/device.h"
#include "runtime/edges.h"
#include "runtime/ranges.h"
#include "runtime/state.h"

namespace tenon {

std::vector<int> needed_steps(const Program& program, const Segment& segment, std::span<const int64_t> symbols) {
  std::vector<int> steps;
  for (int index = segment.first; index < segment.end; ++index)
    if (BoundStep::is_needed(program.steps[index], symbols)) steps.push_back(index);
  return steps;
}

BoundProgram::BoundProgram(const Engine::State& engine, const Program& program, std::vector<int> steps,
                           std::vector<int64_t> symbols, const Memory& memory)
    : engine_(engine), program_(program), symbols_(std::move(symbols)), memory_(memory), steps_(std::move(steps)) {
  const int multiprocessors = device_info(engine.device).multiprocessors;
  for (const int index : steps_) {
    const Step& step = program.steps[index];
    launches_.emplace_back(step, engine.functions[step.kernel], multiprocessors, symbols_).bind(memory, symbols_);
  }
}

void BoundProgram::resize(const std::vector<int64_t>& symbols, const Memory& memory) {
  if (symbols == symbols_) return rebind(memory);
  const int multiprocessors = device_info(engine_.device).multiprocessors;
  for (size_t i = 0; i < launches_.size(); ++i) {
    BoundStep& launch = launches_[i];
    if (launch.resize(multiprocessors, memory, symbols) && graph_)
      graph_->set_arguments(nodes_[i], launch.shape(), launch.arguments());
  }
  symbols_ = symbols;
  memory_ = memory;
}

void BoundProgram::rebind(const Memory& memory) {
  if (memory == memory_) return;
  for (size_t i = 0; i < launches_.size(); ++i) {
    BoundStep& launch = launches_[i];
    if (!launch.is_affected(memory_, memory)) continue;
    launch.bind(memory, symbols_);
    if (graph_) graph_->set_arguments(nodes_[i], launch.shape(), launch.arguments());
  }
  memory_ = memory;
}

void BoundProgram::enqueue(CUstream stream) {
  if (launches_.empty()) return;
  // Captured kernels keep their own copy of the arguments, and become plain nodes of the caller's graph.
  const bool capturing = is_capturing(stream);
  if (capturing || !engine_.options.graphs) {
    const bool dependent = capturing ? has_dependent_nodes() : engine_.options.dependent_launch;
    // What precedes the first launch is the caller's, and may be anything.
    for (size_t i = 0; i < launches_.size(); ++i) {
      const NamedRange range(program_.steps[steps_[i]].info);
      launch_kernel(launches_[i].shape(), launches_[i].arguments(), stream, dependent && i > 0);
    }
    return;
  }
  prepare();
  graph_->launch(stream);
}

bool BoundProgram::has_dependent_nodes() const {
  return engine_.options.dependent_launch && LaunchGraph::has_dependent_edges();
}

void BoundProgram::prepare() {
  if (graph_ || !engine_.options.graphs || launches_.empty()) return;
  std::vector<std::vector<int>> edges;
  if (engine_.options.branches) edges = edges_between(program_.steps, steps_);
  LaunchGraph graph(engine_.device);
  nodes_.clear();
  for (size_t i = 0; i < launches_.size(); ++i) {
    std::vector<CUgraphNode> after;
    if (engine_.options.branches) {
      for (const int earlier : edges[i]) after.push_back(nodes_[earlier]);
    } else if (i > 0) {
      after.push_back(nodes_.back());
    }
    const NamedRange range(program_.steps[steps_[i]].info);
    nodes_.push_back(graph.add_kernel(launches_[i].shape(), launches_[i].arguments(), after, has_dependent_nodes()));
  }
  graph.instantiate();
  graph_ = std::move(graph);
}

}  // namespace tenon
