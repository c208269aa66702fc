#include "onnxruntime/shapes.h"

#include <algorithm>

#include "base/error.h"

namespace tenon::ort {
namespace {

std::set<std::string> names_for_ranges(std::span<const onnx::Declaration> inputs) {
  std::set<std::string> names;
  for (const onnx::Declaration& input : inputs) {
    names.insert(input.name);
    for (const onnx::Extent& extent : input.shape.value_or(std::vector<onnx::Extent>()))
      if (onnx::is_size_name(extent.name)) names.insert(extent.name);
  }
  return names;
}

}  // namespace

ShapeRanges shapes_for_part(const ShapeRanges& given, std::span<const onnx::Declaration> model_inputs,
                            std::span<const onnx::Declaration> part_inputs) {
  const std::set<std::string> known = names_for_ranges(model_inputs);
  ShapeRanges sizes;
  for (const auto& [name, ranges] : given) {
    if (!known.contains(name)) {
      fail(ErrorCode::kInvalidArgument, "the option shapes names {}, and the model's inputs and open sizes are {}",
           quote(name), join(known, ", ", quote));
    }
    const auto input = std::ranges::find(model_inputs, name, &onnx::Declaration::name);
    if (input == model_inputs.end()) sizes[name] = ranges;
    if (input == model_inputs.end() || !input->shape || input->shape->size() != ranges.size()) continue;
    for (size_t axis = 0; axis < ranges.size(); ++axis)
      if (onnx::is_size_name((*input->shape)[axis].name)) sizes.insert({(*input->shape)[axis].name, {ranges[axis]}});
  }
  ShapeRanges own;
  for (const onnx::Declaration& input : part_inputs) {
    if (given.contains(input.name)) {
      own[input.name] = given.at(input.name);
      continue;
    }
    if (!input.shape) return {};
    for (const onnx::Extent& extent : *input.shape) {
      if (extent.size) continue;
      if (!sizes.contains(extent.name)) return {};
      own[extent.name] = sizes.at(extent.name);
    }
  }
  return own;
}

}  // namespace tenon::ort
