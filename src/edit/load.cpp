#include <onnx-ml.pb.h>

#include <algorithm>

#include "base/arithmetic.h"
#include "edit/files.h"
#include "edit/links.h"
#include "onnx/messages.h"

namespace tenon::edit {
namespace {

namespace proto = ::onnx;

std::string domain_of(const std::string& domain) { return domain == "ai.onnx" ? "" : domain; }

template <class T, class Field>
std::vector<T> to_vector(const Field& field) {
  return {field.begin(), field.end()};
}

template <class Message>
Opsets take_opsets(Message& message) {
  Opsets opsets;
  for (const auto& opset : message.opset_import()) {
    int64_t& version = opsets[domain_of(opset.domain())];
    version = std::max(version, opset.version());
  }
  message.clear_opset_import();
  return opsets;
}

Declaration take_declaration(proto::ValueInfoProto& info) {
  Declaration declaration{.name = info.name()};
  info.clear_name();
  if (info.type().has_tensor_type()) {
    const auto& type = info.type().tensor_type();
    declaration.element_type = type.elem_type();
    if (type.has_shape()) declaration.shape.emplace();
    for (const auto& dim : type.shape().dim()) {
      const bool fixed = dim.has_dim_value() && dim.dim_value() >= 0;
      declaration.shape->push_back({fixed ? std::optional(dim.dim_value()) : std::nullopt, dim.dim_param()});
    }
    info.mutable_type()->clear_tensor_type();
  }
  declaration.rest = info.SerializeAsString();
  return declaration;
}

/// Empties each message of what the model holds in members, and keeps the remainder as bytes.
class Loader {
 public:
  explicit Loader(const SourceModel& source) : source_(source) {}

  Model take(proto::ModelProto& message) {
    Model model{.name = source_.name, .graph = take(*message.mutable_graph()), .opsets = take_opsets(message)};
    std::erase_if(model.graph.inputs, [&](const Declaration& input) {
      const auto found = model.graph.initializers.find(input.name);
      if (found == model.graph.initializers.end()) return false;
      // Before version 4 every initializer had to be listed, so the listing meant nothing.
      found->second.is_input = message.ir_version() >= 4;
      return true;
    });
    model.ir_version = message.ir_version();
    for (const auto& entry : message.metadata_props()) model.metadata[entry.key()] = entry.value();
    for (auto& function : *message.mutable_functions()) model.functions.push_back(take(function));
    message.clear_graph();
    message.clear_metadata_props();
    message.clear_functions();
    model.rest = message.SerializeAsString();
    return model;
  }

 private:
  /// For strings, complex numbers and packed types, which are carried but never computed with.
  Tensor raw_bytes(const onnx::StoredTensor& stored) const {
    const int64_t count = element_count(stored.shape);
    // Without a length, the type is taken to be one of the 4-bit ones, the only such that are stored outside.
    const Bytes bytes = stored.is_external ? onnx::external_bytes(stored, ceil_div(count, 2), source_) : stored.data;
    if (bytes.empty()) return {DType::kU8, {0}};
    return {DType::kU8,
            {static_cast<int64_t>(bytes.size())},
            std::shared_ptr<std::byte>(bytes.owner(), const_cast<std::byte*>(bytes.data()))};
  }

  Constant take(proto::TensorProto& message) const {
    Constant constant;
    const int type = message.data_type();
    if (!dtype_from_number(type)) constant.foreign_type = type;
    if (constant.foreign_type != 0 && constant.is_shaped()) message.set_data_type(proto::TensorProto::UINT8);
    const onnx::StoredTensor stored = onnx::take_tensor(message);
    if (!constant.is_shaped()) {
      constant.tensor = raw_bytes(stored);
    } else {
      constant.tensor = onnx::load_tensor(stored, source_);
      message.clear_dims();
      message.clear_float_data();
      message.clear_double_data();
      message.clear_int32_data();
      message.clear_int64_data();
      message.clear_uint64_data();
    }
    message.clear_name();
    message.clear_data_type();
    message.clear_raw_data();
    message.clear_data_location();
    message.clear_external_data();
    constant.rest = message.SerializeAsString();
    return constant;
  }

  Attribute take(proto::AttributeProto& message) {
    using Proto = proto::AttributeProto;
    switch (message.ref_attr_name().empty() ? message.type() : Proto::UNDEFINED) {
      case Proto::INT: return message.i();
      case Proto::FLOAT: return message.f();
      case Proto::STRING: return message.s();
      case Proto::INTS: return to_vector<int64_t>(message.ints());
      case Proto::FLOATS: return to_vector<float>(message.floats());
      case Proto::STRINGS: return to_vector<std::string>(message.strings());
      case Proto::TENSOR: return take(*message.mutable_t());
      case Proto::GRAPH: return std::make_shared<const Body>(take(*message.mutable_g()));
      default: return OpaqueAttribute{message.SerializeAsString()};
    }
  }

  Node take(proto::NodeProto& message) {
    Node node{.type = message.op_type(),
              .inputs = to_vector<std::string>(message.input()),
              .outputs = to_vector<std::string>(message.output()),
              .name = message.name(),
              .domain = domain_of(message.domain())};
    for (auto& attribute : *message.mutable_attribute()) node.attributes[attribute.name()] = take(attribute);
    message.clear_op_type();
    message.clear_input();
    message.clear_output();
    message.clear_name();
    message.clear_domain();
    message.clear_attribute();
    node.rest = message.SerializeAsString();
    return node;
  }

  Body take(proto::GraphProto& message) {
    Body body;
    for (auto& info : *message.mutable_input()) body.inputs.push_back(take_declaration(info));
    for (auto& info : *message.mutable_output()) body.outputs.push_back(take_declaration(info));
    for (auto& info : *message.mutable_value_info()) body.declarations.push_back(take_declaration(info));
    for (auto& tensor : *message.mutable_initializer()) {
      Constant& constant = body.initializers[tensor.name()];
      constant = take(tensor);
    }
    for (auto& tensor : *message.mutable_sparse_initializer())
      body.initializers[tensor.values().name()] = {onnx::load_tensor(onnx::take_tensor(tensor), source_)};
    for (auto& node : *message.mutable_node()) body.nodes.push_back(take(node));
    sort_nodes(body);
    message.clear_input();
    message.clear_output();
    message.clear_value_info();
    message.clear_initializer();
    message.clear_sparse_initializer();
    message.clear_node();
    body.rest = message.SerializeAsString();
    return body;
  }

  Function take(proto::FunctionProto& message) {
    Function function{.domain = domain_of(message.domain()), .name = message.name(), .opsets = take_opsets(message)};
    for (const std::string& name : message.input()) function.body.inputs.push_back({name});
    for (const std::string& name : message.output()) function.body.outputs.push_back({name});
    for (auto& node : *message.mutable_node()) function.body.nodes.push_back(take(node));
    message.clear_input();
    message.clear_output();
    message.clear_node();
    function.rest = message.SerializeAsString();
    return function;
  }

  const SourceModel& source_;
};

}  // namespace

Model load_model(const SourceModel& source) {
  proto::ModelProto message;
  onnx::parse_message(source.onnx, source.name, message);
  return Loader(source).take(message);
}

}  // namespace tenon::edit
