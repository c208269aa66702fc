#pragma once

#include <optional>
#include <span>
#include <vector>

#include "runtime/launch.h"
#include "tenon/runtime.h"

namespace tenon {

/// Those of a segment's steps that have anything to do at these shapes.
std::vector<int> needed_steps(const Program& program, const Segment& segment, std::span<const int64_t> symbols);

/// The launches of a program or a segment at one set of shapes, and their graph once it has been asked for. All of this
/// needs a DeviceScope.
class BoundProgram {
 public:
  /// `engine` and `program` must outlive this.
  BoundProgram(const Engine::State& engine, const Program& program, std::vector<int> steps,
               std::vector<int64_t> symbols, const Memory& memory);

  const std::vector<int64_t>& symbols() const { return symbols_; }
  std::span<BoundStep> launches() { return launches_; }
  /// The step of each launch.
  std::span<const int> steps() const { return steps_; }

  /// Renews the arguments of just those launches that touch a buffer which moved. After a failure some are old and
  /// some new, so this must be dropped.
  void rebind(const Memory& memory);
  /// The same for other shapes too, at which the same steps must be needed. It keeps the graph.
  void resize(const std::vector<int64_t>& symbols, const Memory& memory);
  /// Builds the graph, if one is to be used, which `enqueue` would otherwise do.
  void prepare();
  void enqueue(CUstream stream);

 private:
  bool has_dependent_nodes() const;

  const Engine::State& engine_;
  const Program& program_;
  std::vector<int64_t> symbols_;
  Memory memory_;
  std::vector<int> steps_;
  std::vector<BoundStep> launches_;
  std::optional<LaunchGraph> graph_;
  std::vector<CUgraphNode> nodes_;  ///< By launch.
};

}  // namespace tenon
