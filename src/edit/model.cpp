#include "edit/model.h"

namespace tenon::edit {
namespace {

const std::string& name_at(const std::vector<std::string>& names, size_t index) {
  static const std::string kNone;
  return index < names.size() ? names[index] : kNone;
}

}  // namespace

bool Constant::is_shaped() const {
  constexpr int kFloat8E5M2Fnuz = 20, kFloat8E8M0 = 24;
  return foreign_type == 0 || (foreign_type >= kFloat8E4M3 && foreign_type <= kFloat8E5M2Fnuz) ||
         foreign_type == kFloat8E8M0;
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
