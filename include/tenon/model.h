// Graph surgery on ONNX models.
#pragma once

#include <variant>

#include "tenon/tensor.h"

namespace tenon {

namespace onnx {
struct Model;
}

/// A size, or the name of one that is chosen at run time. The name is empty if the size has none.
using DeclaredSize = std::variant<int64_t, std::string>;

struct TensorDeclaration {
  std::string name;
  DType dtype = DType::kF32;
  std::vector<DeclaredSize> shape;
};

/// ONNX stores real numbers as float32.
using AttributeValue = std::variant<int64_t, double, std::string, std::vector<int64_t>, std::vector<double>,
                                    std::vector<std::string>, Tensor>;
using AttributeMap = std::map<std::string, AttributeValue>;

/// An ONNX model in memory. Copies are cheap and independent, and one object may be read from many threads. An edit
/// that throws leaves the model as it was. What an edit does not touch (metadata, functions, subgraphs, operators that
/// Tenon does not know) is kept.
class TENON_API OnnxModel {
 public:
  static OnnxModel load(const std::string& path);
  /// From a file's content, which must name no external data.
  static OnnxModel from_bytes(std::string bytes);

  /// Writes the file whole or not at all. Weights past 2 GB go beside it, as PATH.data.
  void save(const std::string& path) const;
  /// What `save` would write. Throws kUnsupported past 2 GB.
  std::string to_bytes() const;

  std::vector<std::string> input_names() const;
  std::vector<std::string> output_names() const;
  /// The inputs and then each node's outputs, in the order they are computed, without those whose type is not known.
  std::vector<TensorDeclaration> tensors() const;

  /// Keeps only what computes `outputs` from `inputs`. The model's own inputs stay where they are still needed, and
  /// with no `outputs` its own stay too.
  void extract(const std::vector<std::string>& inputs, const std::vector<std::string>& outputs);
  /// Makes inner tensors into further outputs.
  void expose(const std::vector<std::string>& names);
  /// Renames tensors all at once, so two may swap their names.
  void rename(const std::map<std::string, std::string>& new_names);
  /// By input name. Changing a fixed first axis is as `make_batch_dynamic`. Throws if the nodes do not fit the sizes.
  void set_input_shapes(const std::map<std::string, std::vector<DeclaredSize>>& shapes);
  /// Opens the first axis of the first input and of the others that match it, and mends the nodes that spell it out.
  /// Runs the model on the CPU, and throws unless each sample keeps its result.
  void make_batch_dynamic(const std::string& size_name = "batch");
  /// Puts one node in the place of those that compute `outputs` from `inputs`. `op` is a standard operator's name, or
  /// has a domain before it, as "com.example.Gelu" does.
  void replace(const std::vector<std::string>& inputs, const std::vector<std::string>& outputs, const std::string& op,
               const AttributeMap& attributes = {});
  /// Folds constants, shape arithmetic and batch norms, and drops nodes that are dead, idle or repeated.
  void simplify();

  /// For Tenon's own code.
  explicit OnnxModel(onnx::Model model);
  const onnx::Model& content() const { return *model_; }

 private:
  std::shared_ptr<const onnx::Model> model_;
};

}  // namespace tenon
