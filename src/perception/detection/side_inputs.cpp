#include "perception/detection/side_inputs.h"

#include <algorithm>

#include "perception/image_stage.h"

namespace tenon {
namespace {

void compute_first(Graph& graph, const NamedValue& former_input, Op op, std::vector<ValueId> inputs) {
  graph.nodes.insert(graph.nodes.begin(),
                     {std::move(op), std::move(inputs), {former_input.value}, {former_input.name}});
}

}  // namespace

bool settle_side_inputs(Graph& graph) {
  if (graph.inputs.size() == 1) {
    const NamedValue image = graph.inputs.front();
    Shape shape = graph[image.value].shape;
    if (shape.size() != 3 || shape[0] != 3) return false;
    shape.insert(shape.begin(), 1);
    graph.inputs.front().value = graph.add_value(graph[image.value].dtype, shape, image.name);
    compute_first(graph, image, Reshape{}, {graph.inputs.front().value});
    return false;
  }
  if (graph.inputs.size() != 2) return false;
  const NamedValue side = graph.inputs[1];
  const Value& given = graph[side.value];
  Signature signature = signature_of(graph);
  signature.inputs.pop_back();
  const std::optional<ImageInput> image = ImageInput::of(signature);
  // Nothing would set a size that only this input has.
  const auto is_known = [&](const Dim& size) {
    return size.is_constant() || std::ranges::count(image->port.shape, size) > 0;
  };
  if (!image || !std::ranges::all_of(given.shape, is_known)) return false;
  const bool has_sizes = side.name == "orig_target_sizes" && given.rank() == 2 && given.shape[1] == 2;
  if (!has_sizes && side.name != "pixel_mask") return false;
  const Expr value =
      has_sizes ? select(Expr::index(1) < Expr::integer(1), Expr::size(image->width()), Expr::size(image->height()))
                : Expr::integer(1);
  compute_first(graph, side, Map{cast(value, given.dtype)}, {});
  graph.inputs.pop_back();
  return has_sizes;
}

}  // namespace tenon
