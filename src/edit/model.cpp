#include "edit/model.h"

namespace tenon::edit {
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

}  // namespace tenon::edit
