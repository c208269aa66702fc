#include "hosts/guesses.h"

#include <algorithm>

namespace tenon {

std::map<std::string, std::vector<DimRange>> guessed_shapes(std::span<const onnx::Declaration> inputs,
                                                            const DimRange& batch, int64_t size) {
  std::set<std::string> batches;
  for (const onnx::Declaration& input : inputs)
    if (!input.shape.value().empty() && onnx::is_size_name(input.shape->front().name))
      batches.insert(input.shape->front().name);
  std::map<std::string, std::vector<DimRange>> shapes;
  for (const onnx::Declaration& input : inputs) {
    std::vector<DimRange>& shape = shapes[input.name];
    for (const onnx::Extent& extent : *input.shape) {
      const int64_t fixed = extent.size.value_or(size);
      const bool is_batch = !extent.size && (shape.empty() || batches.contains(extent.name));
      shape.push_back(is_batch ? batch : DimRange{fixed, fixed, fixed});
    }
  }
  return shapes;
}

bool leaves_sizes_open(std::span<const onnx::Declaration> inputs, size_t first_axis) {
  return std::ranges::any_of(inputs, [&](const onnx::Declaration& input) {
    if (!input.shape) return true;
    for (size_t axis = first_axis; axis < input.shape->size(); ++axis)
      if (!(*input.shape)[axis].size) return true;
    return false;
  });
}

}  // namespace tenon
