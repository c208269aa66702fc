#include <numeric>

#include "ir/host_steps.h"
#include "passes/passes.h"

namespace tenon {
namespace {

bool is_retypable(DType dtype) { return computed_type(dtype) == DType::kF32; }

bool keeps_element_type(const Node& node) {
  return node.as<Reshape>() != nullptr || node.as<Transpose>() != nullptr || node.as<Slice>() != nullptr ||
         node.as<Concat>() != nullptr;
}

/// Sets of values that must have one element type. A constant is in none: a view reads a converted copy instead.
class TypeClasses {
 public:
  explicit TypeClasses(const Graph& graph) : parent_(graph.values.size()) {
    std::iota(parent_.begin(), parent_.end(), 0);
    for (const Node& node : graph.nodes) {
      if (!keeps_element_type(node)) continue;
      for (const ValueId id : node.inputs)
        if (!graph[id].constant) parent_[find(id)] = find(node.output());
    }
  }

  ValueId find(ValueId id) {
    while (parent_[id] != id) id = parent_[id] = parent_[parent_[id]];
    return id;
  }

 private:
  std::vector<ValueId> parent_;
};

void store_inner_floats_as(Graph& graph, DType dtype) {
  TypeClasses classes(graph);
  std::vector<bool> is_visible(graph.values.size());
  for (const auto* ports : {&graph.inputs, &graph.outputs})
    for (const NamedValue& port : *ports) is_visible[classes.find(port.value)] = true;

  for (Node& node : graph.nodes) {
    if (!is_retypable(graph[node.output()].dtype) || is_visible[classes.find(node.output())]) continue;
    graph[node.output()].dtype = dtype;
    if (!keeps_element_type(node)) continue;
    for (ValueId& id : node.inputs)
      if (graph[id].constant && graph[id].dtype != dtype)
        id = graph.add_constant(convert(*graph[id].constant, dtype), graph[id].name);
  }
}

/// What the model's own types ask for. A float32 constant beside a narrow tensor is narrow weights with batch norm
/// folded in, so it follows the tensor.
Multiply multiply_of_model(const Value& a, const Value& b) {
  const auto follows = [](const Value& value) { return value.constant && value.dtype == DType::kF32; };
  const DType left = follows(a) ? b.dtype : a.dtype, right = follows(b) ? a.dtype : b.dtype;
  if (left != right || left == DType::kF32) return Multiply::kTf32;
  return left == DType::kF16 ? Multiply::kF16 : Multiply::kBF16;
}

Multiply multiply_for(const Graph& graph, const Node& node, Precision precision) {
  if (!is_retypable(graph[node.output()].dtype)) return Multiply::kExact;
  switch (precision) {
    case Precision::kFp32: return Multiply::kExact;
    case Precision::kTf32: return multiply_of_model(graph[node.inputs[0]], graph[node.inputs[1]]);
    case Precision::kFp16: return Multiply::kF16;
    case Precision::kBf16: return Multiply::kBF16;
  }
  return Multiply::kExact;
}

}  // namespace

void apply_precision(Graph& graph, Precision precision) {
  if (has_host_steps(graph))
    return for_each_stretch(graph, [&](Graph& stretch) { apply_precision(stretch, precision); });
  if (precision == Precision::kFp32) store_inner_floats_as(graph, DType::kF32);
  if (precision == Precision::kFp16) store_inner_floats_as(graph, DType::kF16);
  if (precision == Precision::kBf16) store_inner_floats_as(graph, DType::kBF16);
  for (Node& node : graph.nodes) {
    if (auto* conv = node.as<Conv>()) conv->multiply = multiply_for(graph, node, precision);
    if (auto* attention = node.as<Attention>()) attention->multiply = multiply_for(graph, node, precision);
    if (auto* matmul = node.as<MatMul>()) matmul->multiply = multiply_for(graph, node, precision);
  }
}

}  // namespace tenon
