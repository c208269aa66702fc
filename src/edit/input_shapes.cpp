#include <algorithm>

#include "base/arithmetic.h"
#include "edit/surgery.h"
#include "edit/types.h"
#include "onnx/model.h"

namespace tenon::edit {
namespace {

using Extents = std::vector<Extent>;

std::optional<int64_t> fixed_batch(const Declaration& input) {
  return input.shape && !input.shape->empty() ? input.shape->front().size : std::nullopt;
}

Declaration& input_to_change(Body& graph, const std::string& name, const Extents& shape) {
  const auto input = std::ranges::find(graph.inputs, name, &Declaration::name);
  if (input == graph.inputs.end())
    fail(ErrorCode::kInvalidArgument, "the model has no input named {}. Its inputs are: {}", quote(name),
         join(graph.inputs, ", ", [](const Declaration& other) { return quote(other.name); }));
  if (input->element_type == 0) fail(ErrorCode::kInvalidArgument, "input {} is not a tensor", quote(name));
  if (input->shape && input->shape->size() != shape.size())
    fail(ErrorCode::kInvalidArgument, "input {} has {} axes, but the shape given for it has {}", quote(name),
         input->shape->size(), shape.size());
  int64_t count = 1;
  for (const Extent& extent : shape) {
    if (extent.size.value_or(1) < 1)
      fail(ErrorCode::kInvalidArgument, "input {} cannot have a size of {}. To leave a size open, give it a name",
           quote(name), *extent.size);
    count = checked_multiply(count, extent.size.value_or(1));
  }
  return *input;
}

}  // namespace

void forget_shapes(Body& graph) {
  for (Declaration& declaration : graph.declarations) declaration.shape.reset();
  for (Declaration& output : graph.outputs)
    if (output.shape) output.shape = Extents(output.shape->size());
  for (Node& node : graph.nodes)
    change_subgraphs(node, [](Body& inner) {
      forget_shapes(inner);
      for (Declaration& input : inner.inputs) input.shape.reset();
    });
}

void set_input_shapes(Model& model, const std::map<std::string, Extents>& shapes) {
  // A fixed batch may be spelt out in the nodes, so it is opened before it is changed.
  std::map<int64_t, NameList> by_old_batch;
  for (const auto& [name, shape] : shapes) {
    const std::optional<int64_t> batch = fixed_batch(input_to_change(model.graph, name, shape));
    if (batch && shape[0].size != batch) by_old_batch[*batch].push_back(name);
  }
  Model unshaped = model;
  forget_shapes(unshaped.graph);
  const Types before = infer_types(unshaped);
  for (const auto& [batch, inputs] : by_old_batch) widen_batch(model, inputs, tenon::format("batch of {}", batch));

  // Axes of one name stay equal, in inputs that were not named too.
  std::map<std::string, Extent> by_old_name;
  for (const auto& [name, shape] : shapes) {
    Declaration& input = input_to_change(model.graph, name, shape);
    for (size_t axis = 0; input.shape && axis < shape.size(); ++axis)
      if (onnx::is_size_name((*input.shape)[axis].name)) by_old_name[(*input.shape)[axis].name] = shape[axis];
    input.shape = shape;
  }
  for (Declaration& input : model.graph.inputs) {
    if (shapes.contains(input.name) || !input.shape) continue;
    for (Extent& extent : *input.shape)
      if (const auto found = by_old_name.find(extent.name); found != by_old_name.end()) extent = found->second;
  }

  forget_shapes(model.graph);
  const Types after = infer_types(model);
  // A message opens with its node, and goes on with sizes that may have changed.
  const auto node_of = [](const std::string& failure) { return failure.substr(0, failure.find("): ")); };
  for (const std::string& failure : after.failures)
    if (std::ranges::count(before.failures, node_of(failure), node_of) == 0)
      fail(ErrorCode::kInvalidArgument, "the model does not work at those sizes: {}. Export it at the sizes you need",
           failure);
  declare_outputs(model.graph, after);
}

void make_batch_dynamic(Model& model, const std::string& size_name) {
  if (size_name.empty()) fail(ErrorCode::kInvalidArgument, "the batch's name is empty");
  const auto has_axes = [](const Declaration& input) { return input.shape && !input.shape->empty(); };
  const auto first = std::ranges::find_if(model.graph.inputs, has_axes);
  if (first == model.graph.inputs.end()) fail(ErrorCode::kInvalidArgument, "no input has an axis to be the batch");
  const std::optional<int64_t> batch = fixed_batch(*first);
  if (!batch) return;
  NameList inputs;
  for (const Declaration& input : model.graph.inputs)
    if (fixed_batch(input) == batch) inputs.push_back(input.name);
  widen_batch(model, inputs, size_name);
}

}  // namespace tenon::edit
