#pragma once

#include "onnx/model.h"

namespace tenon::onnx {

/// The nodes that the graph's outputs depend on, each after those it reads from, and otherwise in the file's order.
/// Throws kInvalidFile for a cycle, and for a name that two nodes write.
std::vector<const NodeDef*> needed_nodes(const GraphDef& graph);

/// The graphs among the node's attributes.
std::vector<const GraphDef*> subgraphs_of(const NodeDef& node);

}  // namespace tenon::onnx
