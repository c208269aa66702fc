// Networks built by hand.
#pragma once

#include "tenon/model.h"

namespace tenon {

/// The arrays of a .safetensors or .npz file, by name.
TENON_API TensorMap read_weights(const std::string& path);

/// The same along every spatial axis. For anything else, give ONNX's attributes to `NetworkBuilder::op`.
struct WindowOptions {
  int64_t stride = 1;
  int64_t padding = 0;
  int64_t dilation = 1;
};

/// Builds an ONNX model node by node. Tensors are known by name: each call takes names and returns its result's. A call
/// whose operands do not fit throws at once, and adds no node. Use one object from one thread at a time.
class TENON_API NetworkBuilder {
 public:
  /// The elements of `weights` and of constants are shared with the model, not copied. `opset` is 18 or later.
  explicit NetworkBuilder(TensorMap weights = {}, int opset = 20);
  NetworkBuilder(NetworkBuilder&&) noexcept;
  NetworkBuilder& operator=(NetworkBuilder&&) noexcept;
  ~NetworkBuilder();

  std::string input(const std::string& name, DType dtype, const std::vector<DeclaredSize>& shape);
  void output(const std::string& name, const std::string& x);
  std::string constant(const Tensor& tensor);
  std::string weight(const std::string& name);
  bool has_weight(const std::string& name) const;
  /// Those that nothing has read: a check that the network matches its checkpoint.
  std::vector<std::string> unused_weights() const;
  /// A tensor's type and shape.
  TensorDeclaration describe(const std::string& x) const;

  /// Any standard operator. An empty name leaves out an optional input.
  std::string op(const std::string& type, const std::vector<std::string>& inputs, const AttributeMap& attributes = {});
  std::vector<std::string> op_with_outputs(const std::string& type, const std::vector<std::string>& inputs,
                                           const AttributeMap& attributes, int output_count);
  /// An operator with a domain, such as "com.example.Gelu". The names in `outputs` may be empty.
  std::vector<std::string> custom_op(const std::string& type, const std::vector<std::string>& inputs,
                                     const AttributeMap& attributes, const std::vector<TensorDeclaration>& outputs);

  /// These take PyTorch's names and layouts: LAYER.weight, LAYER.bias if there is one, and for a batch norm
  /// LAYER.running_mean and LAYER.running_var. Weights are converted to the type of `x`. A convolution's groups follow
  /// from the shapes.
  std::string conv(const std::string& x, const std::string& layer, const WindowOptions& options = {});
  std::string linear(const std::string& x, const std::string& layer);
  std::string batch_norm(const std::string& x, const std::string& layer, double epsilon = 1e-5);
  std::string layer_norm(const std::string& x, const std::string& layer, double epsilon = 1e-5);

  std::string max_pool(const std::string& x, int64_t size, const WindowOptions& options);
  /// A 0 copies that axis of `x`, and one -1 takes what is left.
  std::string reshape(const std::string& x, const std::vector<int64_t>& shape);

  /// The model so far, without what no output needs.
  OnnxModel finish() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace tenon
