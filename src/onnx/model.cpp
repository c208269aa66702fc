#include "onnx/model.h"

#include <algorithm>

#include "onnx/plugin_text.h"

namespace tenon::onnx {
namespace {

const std::string& name_at(const std::vector<std::string>& names, size_t index) {
  static const std::string kNone;
  return index < names.size() ? names[index] : kNone;
}

}  // namespace

bool Constant::is_shaped() const {
  // ONNX's numbers for float8e4m3fnuz, float8e5m2, float8e5m2fnuz and float8e8m0.
  return foreign_type == 0 || foreign_type == 18 || foreign_type == 19 || foreign_type == 20 || foreign_type == 24;
}

bool is_size_name(std::string_view name) {
  return !name.empty() && name != "?" && name != "None" && name != "-1" && name != "*";
}

std::string describe_shape(const std::vector<Extent>& shape) {
  const auto show = [](const Extent& extent) {
    return extent.size ? std::to_string(*extent.size) : extent.name.empty() ? "?" : printable(extent.name);
  };
  return tenon::format("[{}]", join(shape, ", ", show));
}

DType to_dtype(int64_t element_type) {
  if (const std::optional<DType> dtype = dtype_from_number(element_type)) return *dtype;
  static constexpr std::pair<int, std::string_view> kNames[] = {
      {0, "undefined"},   {8, "string"},          {14, "complex64"}, {15, "complex128"}, {18, "float8e4m3fnuz"},
      {19, "float8e5m2"}, {20, "float8e5m2fnuz"}, {21, "uint4"},     {22, "int4"},       {23, "float4e2m1"},
      {24, "float8e8m0"}, {25, "uint2"},          {26, "int2"},      {27, "float6e2m3"}, {28, "float6e3m2"}};
  std::string name = std::to_string(element_type);
  for (const auto& [number, text] : kNames)
    if (number == element_type) name = text;
  fail(ErrorCode::kUnsupported,
       "the element type {} is not supported. Export the model with floats of 16 to 64 bits, float8e4m3fn, "
       "integers of 8 to 64 bits and bools only; integers of 2 or 4 bits serve only as quantised tensors inside it",
       name);
}

const std::string& Node::input(size_t index) const { return name_at(inputs, index); }
const std::string& Node::output(size_t index) const { return name_at(outputs, index); }

const Tensor* Body::constant(std::string_view name) const {
  const auto found = initializers.find(name);
  return found == initializers.end() || found->second.foreign_type != 0 ? nullptr : &found->second.tensor;
}

int64_t Model::opset() const {
  const auto found = opsets.find("");
  return found == opsets.end() ? 0 : found->second;
}

int64_t Model::opset_of(const Function& function) const {
  const auto found = function.opsets.find("");
  return found == function.opsets.end() || found->second == 0 ? opset() : found->second;
}

const Function* Model::function_for(const Node& node) const {
  const auto found = std::ranges::find_if(functions, [&](const Function& function) {
    return function.name == node.type && function.domain == node.domain && function.overload == node.overload;
  });
  return found == functions.end() ? nullptr : &*found;
}

const std::string* Model::plugin_for(const Node& node) const {
  const auto found = metadata.find(
      tenon::format("{}{}{}{}", kPluginKeyPrefix, node.domain, node.domain.empty() ? "" : ".", node.type));
  return found == metadata.end() ? nullptr : &found->second;
}

}  // namespace tenon::onnx
