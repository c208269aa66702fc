// Kernel launches, one by one or as a graph. Unlike resources.h, all of this needs a DeviceScope around it.
#pragma once

#include <array>
#include <span>
#include <vector>

#include "driver/api.h"
#include "driver/resources.h"

namespace tenon {

/// A kernel and how it is launched, short of its arguments.
struct LaunchShape {
  CUfunction function = nullptr;
  std::array<unsigned, 3> grid = {1, 1, 1};
  unsigned threads = 0;
  unsigned cluster = 1;  ///< Blocks per cluster, along x.
  unsigned shared_bytes = 0;
};

/// Opts in to this much dynamic shared memory and to clusters of this size.
void raise_limits(CUfunction function, int shared_bytes, int cluster);
/// Gives shared memory all that it can have of a multiprocessor that runs the kernel, at the cost of its L1 cache.
void prefer_shared_memory(CUfunction function);

/// How many blocks the whole GPU holds at once: a multiple of the cluster, and at least one. Ignores `shape.grid`.
int resident_blocks(const LaunchShape& shape, int multiprocessors);

/// With `dependent`, the kernel may start before the one ahead of it in `stream` has ended.
void launch_kernel(const LaunchShape& shape, void** arguments, CUstream stream, bool dependent);

/// Whether work put in `stream` now goes into a graph of the caller's.
bool is_capturing(CUstream stream);

/// A CUDA graph: add nodes, instantiate once, then launch any number of times. Arguments are copied at each call.
class LaunchGraph {
 public:
  explicit LaunchGraph(int device);

  /// Whether the driver takes `dependent` edges.
  static bool has_dependent_edges() { return driver().cuGraphAddDependencies != nullptr; }

  /// With `dependent`, the kernel may start before those in `after`, which must all be kernels, have ended.
  CUgraphNode add_kernel(const LaunchShape& shape, void** arguments, std::span<const CUgraphNode> after,
                         bool dependent);
  CUgraphNode add_record(const Event& event, std::span<const CUgraphNode> after);
  void instantiate();

  /// Launches already started keep the arguments they had.
  void set_arguments(CUgraphNode node, const LaunchShape& shape, void** arguments);
  void launch(CUstream stream);

 private:
  Owned<CUgraph_st> graph_;  ///< Kept, because its nodes are what name the executable's.
  Owned<CUgraphExec_st> executable_;
};

}  // namespace tenon
