// Custom ONNX operators. docs/models.md says how to write one.
#pragma once

#include <functional>
#include <optional>

#include "tenon/model.h"

namespace tenon {

/// The definition of an operator: CUDA source, a composition of ONNX operators, or both. With both, a GPU runs the
/// source and the CPU the composition. Immutable, and cheap to copy.
class TENON_API Plugin {
 public:
  /// From source whose "// tenon:" comments declare the operator. Messages give `file`, and count from `first_line`.
  static Plugin from_cuda(std::string_view source, std::string_view file = "plugin.cu", int first_line = 1);
  /// The same, from a file.
  static Plugin load(const std::string& path);
  /// `name` has a domain, as "com.example.Mish" does. The graph's inputs are the operator's, and then a scalar or a
  /// vector for each attribute, under the attribute's name. `defaults` are for nodes that leave one out.
  static Plugin from_composition(const std::string& name, const OnnxModel& graph, const AttributeMap& defaults = {});
  Plugin with_composition(const OnnxModel& graph) const;

  const std::string& name() const { return name_; }

  /// The model with this definition inside it, in place of its own source or composition for the
  /// operator; a composition alone replaces both. Whatever is built or saved from it has the plugin.
  OnnxModel add_to(const OnnxModel& model) const;

  struct CheckOptions {
    AttributeMap attributes;
    /// An element may differ by this share of its own size plus the tensor's typical one. By default 1e-5 for float32
    /// and float64, 2e-3 for float16 and 2e-2 for bfloat16. Integers must be equal.
    std::optional<double> tolerance;
    /// As for --device. By default the first GPU; a plugin without CUDA source falls back to the CPU.
    std::string device;
  };
  using Reference = std::function<std::vector<Tensor>(const std::vector<Tensor>& inputs)>;

  /// Runs the operator alone, and says how its outputs differ from the reference's. Empty if they match.
  [[nodiscard]] std::string check(const std::vector<Tensor>& inputs, const Reference& reference,
                                  const CheckOptions& options) const;
  [[nodiscard]] std::string check(const std::vector<Tensor>& inputs, const Reference& reference) const {
    return check(inputs, reference, {});
  }

 private:
  Plugin() = default;

  std::string name_;
  std::string cuda_;
  std::optional<OnnxModel> composition_;
  AttributeMap defaults_;
};

}  // namespace tenon
