#include "compiler/layout.h"

#include "ir/sites.h"
#include "kernels/task/families.h"

namespace tenon {
namespace {

/// A dense layout in the order of another value of the same rank.
Shape strides_like(const Shape& shape, const Shape& other_shape, const Shape& other_strides) {
  // An axis that the other lacks says nothing, so it keeps its place.
  std::vector<int> order = axis_range(0, static_cast<int>(shape.size()));
  std::vector<int> known = memory_order(other_shape, other_strides);
  std::erase_if(known, [&](int axis) { return is_one(other_shape[axis]); });
  auto next = known.begin();
  for (int& axis : order)
    if (!is_one(other_shape[axis])) axis = *next++;
  return dense_strides(shape, order);
}

/// The input whose layout an elementwise node or a concatenation takes over: the largest that is no constant.
std::optional<ValueId> leading_input(const Graph& graph, const Node& node) {
  std::optional<ValueId> leader;
  for (const ValueId input : node.inputs) {
    if (graph[input].constant || graph[input].rank() != graph[node.output()].rank()) continue;
    if (!leader || product(graph[input].shape).max() > product(graph[*leader].shape).max()) leader = input;
  }
  return leader;
}

Shape natural_strides(const Graph& graph, const Node& node, const std::vector<Shape>& strides) {
  const Shape& shape = graph[node.output()].shape;
  if (node.as<Conv>()) return dense_strides(shape, channels_last(static_cast<int>(shape.size())));
  if (is_sparse_primitive(node.op) || node.as<Recur>()) return row_major_strides(shape);
  if (node.as<Reshape>()) {
    const ValueId x = node.inputs[0];
    return reshaped_strides(graph[x].shape, strides[x], shape).value_or(row_major_strides(shape));
  }
  if (const auto* transpose = node.as<Transpose>())
    return transposed({.shape = graph[node.inputs[0]].shape, .strides = strides[node.inputs[0]]}, transpose->perm)
        .strides;
  std::optional<ValueId> leader =
      node.as<MatMul>() || node.as<Custom>() || node.as<Unpack>() ? std::nullopt : leading_input(graph, node);
  if (node.as<Attention>()) leader = node.inputs[0];
  return leader ? strides_like(shape, graph[*leader].shape, strides[*leader]) : row_major_strides(shape);
}

/// What a view node's input should look like, given what its output should.
std::optional<Shape> wish_through(const Graph& graph, const Node& node, const std::optional<Shape>& wish,
                                  const Shape& natural) {
  const Shape &from = graph[node.inputs[0]].shape, &to = graph[node.output()].shape;
  if (node.as<Reshape>()) {
    if (wish)
      if (std::optional<Shape> strides = reshaped_strides(to, *wish, from)) return strides;
    return reshaped_strides(from, natural, to) ? std::nullopt : std::optional(row_major_strides(from));
  }
  if (!wish) return std::nullopt;
  if (node.as<Slice>()) return strides_like(from, to, *wish);
  Shape strides(from.size());
  for (size_t axis = 0; axis < to.size(); ++axis) strides[node.as<Transpose>()->perm[axis]] = (*wish)[axis];
  return strides;
}

}  // namespace

std::vector<Shape> choose_strides(const Graph& graph, const Target& target) {
  std::vector<Shape> strides;
  strides.reserve(graph.values.size());
  for (const Value& value : graph.values) strides.push_back(row_major_strides(value.shape));
  for (const Node& node : graph.nodes) strides[node.output()] = natural_strides(graph, node, strides);

  std::vector<std::optional<Shape>> wishes(graph.values.size());
  for (size_t i = graph.nodes.size(); i-- > 0;) {
    const Node& node = graph.nodes[i];
    if (node.as<Reshape>() || node.as<Transpose>() || node.as<Slice>()) {
      const ValueId x = node.inputs[0];
      if (!wishes[x]) wishes[x] = wish_through(graph, node, wishes[node.output()], strides[x]);
      continue;
    }
    std::vector<View> inputs;
    inputs.reserve(node.inputs.size());
    for (const ValueId input : node.inputs)
      inputs.push_back({.dtype = graph[input].dtype, .shape = graph[input].shape, .constant = graph[input].constant});
    for (const OperandForm& form :
         operand_forms(task_of(node.op, std::move(inputs), graph[node.output()].dtype), target)) {
      const ValueId x = node.inputs[form.input];
      const Shape& shape = graph[x].shape;
      if (graph[x].dtype != form.dtype) continue;  // It is copied anyway.
      if (has_form({form.dtype, shape, strides[x]}, form) && !node.as<Conv>()) continue;
      const std::vector<int> order = node.as<Conv>() ? axis_range(0, graph[x].rank()) : memory_order(shape, strides[x]);
      wishes[x] = dense_strides(shape, with_innermost(order, form.inner_axis), 16 / size_of(form.dtype));
    }
  }
  for (size_t value = 0; value < strides.size(); ++value)
    if (wishes[value]) strides[value] = std::move(*wishes[value]);
  return strides;
}

}  // namespace tenon
