#include "edit/types.h"

#include <algorithm>

#include "edit/inference.h"

namespace tenon::edit {
namespace {

Types infer(const Model& model, const InputSizes& sizes, bool in_steps) {
  Inference inference(model, in_steps);
  std::vector<std::string> failures;
  for (Declaration input : model.graph.inputs) {
    if (const auto given = sizes.find(input.name); given != sizes.end()) {
      input.shape.emplace();
      for (const int64_t size : given->second) input.shape->push_back({size});
    }
    if (!inference.add_value(input))
      failures.push_back(tenon::format("input {} is not a tensor of a known type and rank", quote(input.name)));
  }
  for (const Node& node : model.graph.nodes) inference.try_node(node);
  Types types = inference.types();
  types.failures.insert(types.failures.begin(), failures.begin(), failures.end());
  return types;
}

bool has_open_inner_size(const Declaration& input) {
  return input.shape && !input.shape->empty() &&
         std::any_of(input.shape->begin() + 1, input.shape->end(), [](const Extent& extent) { return !extent.size; });
}

}  // namespace

const TensorType* Types::find(const std::string& name) const {
  const auto found = tensors.find(name);
  return found == tensors.end() ? nullptr : &found->second;
}

Types infer_types(const Model& model, const InputSizes& sizes) {
  Types types = infer(model, sizes, false);
  if (types.failures.empty() || std::ranges::none_of(model.graph.inputs, has_open_inner_size)) return types;
  // A network that halves a height and doubles it again agrees with itself only at multiples of its stride.
  Types stepped = infer(model, sizes, true);
  const bool is_better =
      stepped.tensors.size() > types.tensors.size() || stepped.failures.size() < types.failures.size();
  return is_better ? stepped : types;
}

Declaration declare(const std::string& name, const TensorType& type, const Types& types) {
  Declaration declaration{name, static_cast<int>(type.dtype), std::vector<Extent>()};
  for (const Dim& dim : type.shape) {
    Extent& extent = declaration.shape->emplace_back();
    if (dim.is_constant()) extent.size = dim.constant();
    for (const auto& [size_name, size] : types.open_sizes)
      if (size == dim) extent.name = size_name;
  }
  return declaration;
}

void declare_outputs(Body& graph, const Types& types) {
  for (Declaration& output : graph.outputs) {
    const TensorType* type = types.find(output.name);
    if (!type) continue;
    Declaration found = declare(output.name, *type, types);
    const bool is_same_rank = output.shape && output.shape->size() == found.shape->size();
    for (size_t axis = 0; is_same_rank && axis < found.shape->size(); ++axis)
      if ((*found.shape)[axis] == Extent()) (*found.shape)[axis].name = (*output.shape)[axis].name;
    output.element_type = found.element_type;
    output.shape = found.shape;
  }
}

}  // namespace tenon::edit
