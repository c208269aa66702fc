#include "onnx/model.h"

#include "onnx/plugin_text.h"

namespace tenon::onnx {

bool is_size_name(std::string_view name) {
  return !name.empty() && name != "?" && name != "None" && name != "-1" && name != "*";
}

std::string describe_shape(const std::vector<DeclaredDim>& shape) {
  const auto show = [](const DeclaredDim& dim) {
    return dim.size ? std::to_string(*dim.size) : dim.name.empty() ? "?" : printable(dim.name);
  };
  return tenon::format("[{}]", join(shape, ", ", show));
}

const FunctionDef* ModelDef::function_for(const NodeDef& node) const {
  if (functions.empty()) return nullptr;
  const auto found = functions.find({node.domain, node.type, node.overload});
  return found == functions.end() ? nullptr : &found->second;
}

const std::string* ModelDef::plugin_for(const NodeDef& node) const {
  const auto found = metadata.find(
      tenon::format("{}{}{}{}", kPluginKeyPrefix, node.domain, node.domain.empty() ? "" : ".", node.type));
  return found == metadata.end() ? nullptr : &found->second;
}

}  // namespace tenon::onnx
