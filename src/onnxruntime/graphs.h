// From ONNX Runtime's graphs to Tenon's model of ONNX.
#pragma once

#include <set>

#include "onnx/model.h"
#include "onnxruntime/api.h"

namespace tenon::ort {

/// Its weights are ONNX Runtime's, and last only as long as the graph that it was read from.
struct HostGraph {
  onnx::Model model;  ///< With a node for each of `nodes`, and neither inputs nor outputs.
  std::vector<Ort::ConstNode> nodes;
  /// Of every value that a node reads or writes.
  std::map<std::string, onnx::Declaration> values;
  std::set<std::string> outputs;

  /// These nodes as a model of their own.
  onnx::Model part(std::span<const int> indices, const std::vector<std::string>& input_names,
                   const std::vector<std::string>& output_names) const;
};

HostGraph read_graph(Ort::ConstGraph graph);

onnx::Declaration declaration_of(Ort::ConstValueInfo value);
std::vector<std::string> names_of(const std::vector<Ort::ConstValueInfo>& values);

}  // namespace tenon::ort
