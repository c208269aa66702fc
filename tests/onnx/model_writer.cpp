#include "model_writer.h"

#include <onnx-ml.pb.h>

#include <cctype>

namespace tenon::testing {

ModelWriter::ModelWriter(int opset) : model_(std::make_unique<::onnx::ModelProto>()) {
  model_->set_ir_version(10);
  model_->add_opset_import()->set_version(opset);
  model_->mutable_graph()->add_output();
}

ModelWriter::~ModelWriter() = default;

ModelWriter& ModelWriter::input(const std::string& name, const std::vector<std::string>& shape, DType dtype) {
  auto& info = *model_->mutable_graph()->add_input();
  info.set_name(name);
  auto& type = *info.mutable_type()->mutable_tensor_type();
  type.set_elem_type(static_cast<int>(dtype));
  auto& dims = *type.mutable_shape();
  for (const std::string& size : shape) {
    auto& dim = *dims.add_dim();
    if (size.empty()) continue;
    std::isdigit(size[0]) ? dim.set_dim_value(std::stoll(size)) : dim.set_dim_param(size);
  }
  return *this;
}

ModelWriter& ModelWriter::constant(const std::string& name, const Tensor& value) {
  auto& tensor = *model_->mutable_graph()->add_initializer();
  tensor.set_name(name);
  tensor.set_data_type(static_cast<int>(value.dtype()));
  for (const int64_t size : value.shape()) tensor.add_dims(size);
  tensor.set_raw_data(value.data(), value.size_bytes());
  return *this;
}

ModelWriter& ModelWriter::list(const std::string& name, const Integers& values) {
  return constant(name, tensor_from_integers(DType::kI64, {std::ssize(values)}, values));
}

ModelWriter& ModelWriter::node(const std::string& output, const std::string& type,
                               const std::vector<std::string>& inputs, const Attributes& attributes) {
  auto& node = *model_->mutable_graph()->add_node();
  node.set_op_type(type);
  node.add_output(output);
  for (const std::string& input : inputs) node.add_input(input);
  for (const auto& [name, value] : attributes) {
    auto& attribute = *node.add_attribute();
    attribute.set_name(name);
    if (const int* number = std::get_if<int>(&value)) {
      attribute.set_type(::onnx::AttributeProto::INT);
      attribute.set_i(*number);
    } else if (const auto* text = std::get_if<std::string>(&value)) {
      attribute.set_type(::onnx::AttributeProto::STRING);
      attribute.set_s(*text);
    } else {
      attribute.set_type(::onnx::AttributeProto::INTS);
      for (const int64_t item : std::get<Integers>(value)) attribute.add_ints(item);
    }
  }
  model_->mutable_graph()->mutable_output(0)->set_name(output);
  return *this;
}

ModelWriter& ModelWriter::output(const std::string& name) {
  model_->mutable_graph()->add_output()->set_name(name);
  return *this;
}

ModelWriter& ModelWriter::function(const std::string& name) {
  auto& function = *model_->add_functions();
  function.set_name(name);
  function.add_input("x");
  function.add_output(model_->graph().output(0).name());
  function.mutable_node()->Swap(model_->mutable_graph()->mutable_node());
  return *this;
}

ModelWriter& ModelWriter::metadata(const std::string& key, const std::string& value) {
  auto& entry = *model_->add_metadata_props();
  entry.set_key(key);
  entry.set_value(value);
  return *this;
}

std::string ModelWriter::bytes() const { return model_->SerializeAsString(); }

ImportedModel ModelWriter::import(const ImportOptions& options) const {
  return import_model({"m.onnx", Bytes::own(bytes())}, options);
}

}  // namespace tenon::testing
