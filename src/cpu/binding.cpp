#include "cpu/binding.h"

namespace tenon::cpu {

Binding bind_inputs(const Graph& graph, const TensorMap& inputs) {
  const Signature signature = signature_of(graph);
  Binding binding{order_inputs(signature, inputs)};
  std::vector<std::vector<int64_t>> shapes;
  shapes.reserve(binding.inputs.size());
  for (const Tensor& tensor : binding.inputs) shapes.push_back(tensor.shape());
  binding.symbol_values = bind_symbols(signature, shapes);
  return binding;
}

}  // namespace tenon::cpu
