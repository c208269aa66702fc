#pragma once

#include <unordered_map>

#include "base/dim.h"
#include "edit/model.h"

namespace tenon::edit {

struct TensorType {
  DType dtype = DType::kF32;
  Shape shape;
  /// The elements, if no run can change them. Set for initializers, and for small results of nodes.
  std::optional<Tensor> value;
  /// The elements of a small tensor of whole numbers, such as a target shape, as expressions over the open sizes.
  std::optional<Shape> elements;

  int rank() const { return static_cast<int>(shape.size()); }
};

struct Types {
  /// The graph's tensors by name. One is missing if it follows a failure and the model does not declare it.
  std::unordered_map<std::string, TensorType> tensors;
  /// By the model's names for them.
  std::map<std::string, Dim> open_sizes;
  /// What the importer said of each node that it could not lower, in their order, with the node's name.
  std::vector<std::string> failures;
  /// False if the sizes agreed only with the open ones taken as multiples of 32.
  bool holds_for_all_sizes = true;

  /// Null if it is missing.
  const TensorType* find(const std::string& name) const;
};

/// Sizes by input name.
using InputSizes = std::map<std::string, std::vector<int64_t>>;

/// Works out the type and shape of each value of the model's graph, with the importer. The inputs have the `sizes`
/// given, and otherwise those declared, with a symbol for each open one. Nodes must be in an order of execution.
Types infer_types(const Model& model, const InputSizes& sizes = {});

/// As the model would declare a tensor of that type.
Declaration declare(const std::string& name, const TensorType& type, const Types& types);
/// Brings up to date the declaration of each output whose type is known.
void declare_outputs(Body& graph, const Types& types);

}  // namespace tenon::edit
