#include <onnx-ml.pb.h>

#include <algorithm>
#include <climits>
#include <set>

#include "onnx/links.h"
#include "onnx/stored_tensor.h"

namespace tenon::onnx {
namespace {

namespace proto = ::onnx;

void parse_message(const Bytes& bytes, const std::string& name, proto::ModelProto& model) {
  if (bytes.size() > INT_MAX)
    fail(ErrorCode::kInvalidFile,
         "{} is {}, and an ONNX file cannot pass 2 GB. Export the model with its weights as external data", quote(name),
         format_bytes(bytes.size()));
  const bool parsed = model.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()));
  if (!model.has_ir_version() && !(parsed && model.has_graph()))
    fail(ErrorCode::kInvalidFile, "{} is not an ONNX model. Export the network to ONNX and give that file",
         quote(name));
  // The list of opsets follows the graph, so a file cut just before it still parses.
  if (!parsed || !model.has_graph() || model.opset_import().empty())
    fail(ErrorCode::kInvalidFile, "the model {} is cut short or damaged. Download or export it again", quote(name));
}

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
      // Some exporters write -1 for a dynamic size.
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
  explicit Loader(const std::function<Bytes(const std::string&)>& open) : tensors_(open) {}

  Model take(proto::ModelProto& message) {
    Model model{.graph = take(*message.mutable_graph()), .opsets = take_opsets(message)};
    Body& graph = model.graph;
    std::set<std::string> listed;
    std::erase_if(graph.inputs, [&](const Declaration& input) {
      const auto found = graph.initializers.find(input.name);
      if (found == graph.initializers.end() || !listed.insert(input.name).second) return false;
      // Before version 4 every initializer had to be listed, so the listing meant nothing.
      found->second.is_input = message.ir_version() >= 4;
      graph.declarations.push_back(input);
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
  Attribute take(proto::AttributeProto& message) {
    using Proto = proto::AttributeProto;
    if (!message.ref_attr_name().empty()) return AttributeReference{message.ref_attr_name(), message.type()};
    switch (message.type()) {
      case Proto::INT: return message.i();
      case Proto::FLOAT: return message.f();
      case Proto::STRING: return message.s();
      case Proto::INTS: return to_vector<int64_t>(message.ints());
      case Proto::FLOATS: return to_vector<float>(message.floats());
      case Proto::STRINGS: return to_vector<std::string>(message.strings());
      case Proto::TENSOR: return tensors_.take(*message.mutable_t());
      case Proto::GRAPH: return std::make_shared<const Body>(take(*message.mutable_g()));
      default: return OpaqueAttribute{message.SerializeAsString()};
    }
  }

  Node take(proto::NodeProto& message) {
    Node node{.type = message.op_type(),
              .inputs = to_vector<std::string>(message.input()),
              .outputs = to_vector<std::string>(message.output()),
              .name = message.name(),
              .domain = domain_of(message.domain()),
              .overload = message.overload()};
    for (auto& attribute : *message.mutable_attribute()) {
      const bool is_sparse = node.is("Constant") && attribute.name() == "sparse_value" && attribute.has_sparse_tensor();
      const std::string name = is_sparse ? "value" : attribute.name();
      Attribute value = is_sparse ? tensors_.take(*attribute.mutable_sparse_tensor()) : take(attribute);
      if (!node.attributes.emplace(name, std::move(value)).second)
        fail(ErrorCode::kInvalidFile, "node {} has two attributes named {}. Export the model again",
             quote(node.label()), quote(name));
    }
    message.clear_overload();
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
    const auto store = [&](const std::string& name, auto& tensor) {
      const auto [entry, is_new] = body.initializers.try_emplace(name);
      if (!is_new)
        fail(ErrorCode::kInvalidFile, "the model has two initializers named {}. Export it again", quote(name));
      entry->second = tensors_.take(tensor);
    };
    for (auto& tensor : *message.mutable_initializer()) store(tensor.name(), tensor);
    for (auto& tensor : *message.mutable_sparse_initializer()) store(tensor.values().name(), tensor);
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
    Function function{.domain = domain_of(message.domain()),
                      .name = message.name(),
                      .opsets = take_opsets(message),
                      .overload = message.overload(),
                      .required_attributes = to_vector<std::string>(message.attribute())};
    for (auto& attribute : *message.mutable_attribute_proto()) function.defaults[attribute.name()] = take(attribute);
    for (const std::string& name : message.input()) function.body.inputs.push_back({name});
    for (const std::string& name : message.output()) function.body.outputs.push_back({name});
    for (auto& node : *message.mutable_node()) function.body.nodes.push_back(take(node));
    sort_nodes(function.body);
    message.clear_input();
    message.clear_output();
    message.clear_node();
    message.clear_overload();
    message.clear_attribute();
    message.clear_attribute_proto();
    function.rest = message.SerializeAsString();
    return function;
  }

  TensorReader tensors_;
};

}  // namespace

Model load_model(const Bytes& bytes, const std::string& name, const std::function<Bytes(const std::string&)>& open) {
  proto::ModelProto message;
  parse_message(bytes, name, message);
  Model model = Loader(open).take(message);
  model.name = name;
  require_distinct_names(model);
  return model;
}

Model load_model(const SourceModel& source) {
  return load_model(source.onnx, source.name, [&](const std::string& location) {
    const auto file = source.external_data.find(location);
    if (file == source.external_data.end())
      fail(ErrorCode::kInvalidFile, "its external data {} is missing. Keep that file beside the model",
           quote(location));
    return file->second;
  });
}

std::vector<Declaration> declared_inputs(const SourceModel& source) {
  proto::ModelProto message;
  parse_message(source.onnx, source.name, message);
  std::set<std::string_view> stored;
  for (const auto& tensor : message.graph().initializer()) stored.insert(tensor.name());
  for (const auto& tensor : message.graph().sparse_initializer()) stored.insert(tensor.values().name());
  std::vector<Declaration> inputs;
  for (auto& info : *message.mutable_graph()->mutable_input())
    if (!stored.contains(info.name())) inputs.push_back(take_declaration(info));
  return inputs;
}

}  // namespace tenon::onnx
