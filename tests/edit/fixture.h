#pragma once

#include "cpu/cpu.h"
#include "edit/files.h"
#include "onnx/import.h"

namespace tenon::edit {

inline Declaration floats(const std::string& name, const std::vector<int64_t>& shape) {
  Declaration declaration{name, static_cast<int>(DType::kF32), std::vector<Extent>()};
  for (const int64_t size : shape) declaration.shape->push_back(size < 0 ? Extent{{}, "batch"} : Extent{size});
  return declaration;
}

/// From `x`, whose negative sizes are open, to `y`.
inline Model model_of(const std::vector<int64_t>& shape, std::vector<Node> nodes, int64_t opset = 17) {
  return {.name = "test",
          .graph = {.nodes = std::move(nodes), .inputs = {floats("x", shape)}, .outputs = {{"y"}}},
          .opsets = {{"", opset}},
          .ir_version = 8};
}

inline Tensor run(const SourceModel& source, const Tensor& x) {
  const TensorMap inputs = {{"x", x}};
  return cpu::run(import_model(source, {.known_inputs = inputs}).graph, inputs).at("y");
}
inline Tensor run(const Model& model, const Tensor& x) { return run(to_source(model), x); }

}  // namespace tenon::edit
