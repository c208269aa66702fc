#pragma once

#include "base/error.h"
#include "ir/graph.h"
#include "pipeline/bev/network.h"

namespace tenon {

/// A part of BEVFusion. Its ports are the whole network's, or are joined to the other parts' by their names, which are
/// those of BevResult::stages.
struct StageGraph {
  std::string name;  ///< One of kBevStageNames. That of the lidar backbone voxelises too.
  std::string file;  ///< The model that it comes from, if any.
  Graph graph;

  /// The input or output of this name, which must exist.
  const Value& port(std::string_view port_name) const {
    for (const std::vector<NamedValue>* ports : {&graph.inputs, &graph.outputs})
      for (const NamedValue& each : *ports)
        if (each.name == port_name) return graph[each.value];
    fail(ErrorCode::kInternal, "the stage {} has no port {}", name, port_name);
  }
};

}  // namespace tenon
