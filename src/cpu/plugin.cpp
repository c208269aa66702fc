#include <algorithm>

#include "cpu/compute.h"
#include "cpu/cpu.h"
#include "ir/plugin_kernel.h"

namespace tenon::cpu {

Tensor compute(const Custom& op, const Call& call) {
  const PluginKernel& kernel = *op.kernel;
  if (kernel.on_host) return kernel.on_host();
  if (!kernel.composition) {
    fail(ErrorCode::kUnsupported,
         "the plugin {} is CUDA source, which the CPU cannot run. Use a GPU, or also give it a composition of ONNX "
         "operators, with --plugin {}=FILE.onnx",
         quote(kernel.name), kernel.name);
  }
  const Graph& body = *kernel.composition;
  std::vector<Tensor> inputs(call.inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) inputs[i] = convert(call.inputs[i], kernel.inputs[i].dtype);
  std::vector<int64_t> symbol_values(call.symbol_values.begin(), call.symbol_values.end());
  symbol_values.resize(body.symbols.size());
  const std::vector<Tensor> results = run_body(body, inputs, symbol_values);
  if (!kernel.is_packed()) return results.front();
  Tensor all(DType::kU8, call.shape);
  for (size_t i = 0; i < results.size(); ++i)
    std::copy_n(results[i].data(), results[i].size_bytes(), all.data() + kernel.outputs[i].offset_bytes);
  return all;
}

Tensor compute(const Unpack& op, const Call& call) {
  Tensor y = Tensor::uninitialized(op.stored, call.shape);
  std::copy_n(call.inputs[0].data() + op.offset_bytes, y.size_bytes(), y.data());
  return y;
}

}  // namespace tenon::cpu
