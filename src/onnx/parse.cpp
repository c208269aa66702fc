#include <onnx-ml.pb.h>

#include <algorithm>
#include <climits>

#include "onnx/messages.h"

namespace tenon::onnx {
namespace {

namespace proto = ::onnx;

template <class To, class Field>
Bytes pack(const Field& field) {
  return Bytes::own(std::vector<To>(field.begin(), field.end()));
}

/// ONNX keeps each narrow element in a wider field. Storing the low bytes also serves for 16-bit floats.
Bytes typed_data(const proto::TensorProto& tensor) {
  const std::optional<DType> dtype = dtype_from_number(tensor.data_type());
  if (!dtype) return {};
  switch (*dtype) {
    case DType::kF32: return pack<float>(tensor.float_data());
    case DType::kF64: return pack<double>(tensor.double_data());
    case DType::kI64: return pack<int64_t>(tensor.int64_data());
    case DType::kU64: return pack<uint64_t>(tensor.uint64_data());
    case DType::kU32: return pack<uint32_t>(tensor.uint64_data());
    case DType::kI32: return pack<int32_t>(tensor.int32_data());
    default: return size_of(*dtype) == 2 ? pack<uint16_t>(tensor.int32_data()) : pack<uint8_t>(tensor.int32_data());
  }
}

bool is_standard(const std::string& domain) { return domain.empty() || domain == "ai.onnx"; }

template <class Imports>
int64_t standard_opset(const Imports& imports) {
  int64_t version = 0;
  for (const auto& opset : imports)
    if (is_standard(opset.domain())) version = std::max(version, opset.version());
  return version;
}

InputDef convert_input(const proto::ValueInfoProto& info) {
  const auto& type = info.type().tensor_type();
  InputDef input{.name = info.name(), .is_tensor = info.type().has_tensor_type(), .element_type = type.elem_type()};
  if (!type.has_shape()) return input;
  input.shape.emplace();
  for (const auto& dim : type.shape().dim()) {
    // Some exporters write -1 for a dynamic size.
    const bool fixed = dim.has_dim_value() && dim.dim_value() >= 0;
    input.shape->push_back({fixed ? std::optional(dim.dim_value()) : std::nullopt, dim.dim_param()});
  }
  return input;
}

/// Takes the weights out of the messages, so that they are not copied again.
class Converter {
 public:
  ModelDef convert(proto::ModelProto& model) && {
    model_.opset = standard_opset(model.opset_import());
    model_.graph = convert(*model.mutable_graph());
    for (const auto& entry : model.metadata_props()) model_.metadata[entry.key()] = entry.value();
    for (auto& function : *model.mutable_functions()) {
      const std::string domain = is_standard(function.domain()) ? "" : function.domain();
      model_.functions[{domain, function.name(), function.overload()}] = convert(function);
    }
    return std::move(model_);
  }

 private:
  template <class Message>
  StoredTensor take(Message& tensor) {
    StoredTensor stored = take_tensor(tensor);
    for (const StoredTensor* part : {static_cast<const StoredTensor*>(&stored), stored.positions.get()})
      if (part && part->is_external) model_.external_locations.insert(part->external.at("location"));
    return stored;
  }

  Attribute convert(proto::AttributeProto& attribute) {
    using Proto = proto::AttributeProto;
    if (!attribute.ref_attr_name().empty()) return AttributeReference{attribute.ref_attr_name()};
    switch (attribute.type()) {
      case Proto::INT: return attribute.i();
      case Proto::FLOAT: return double{attribute.f()};
      case Proto::STRING: return attribute.s();
      case Proto::INTS: return std::vector<int64_t>(attribute.ints().begin(), attribute.ints().end());
      case Proto::FLOATS: return std::vector<double>(attribute.floats().begin(), attribute.floats().end());
      case Proto::STRINGS: return std::vector<std::string>(attribute.strings().begin(), attribute.strings().end());
      case Proto::TENSOR: return std::make_shared<const StoredTensor>(take(*attribute.mutable_t()));
      case Proto::SPARSE_TENSOR: return std::make_shared<const StoredTensor>(take(*attribute.mutable_sparse_tensor()));
      case Proto::GRAPH: return std::make_shared<const GraphDef>(convert(*attribute.mutable_g()));
      default: return {};
    }
  }

  NodeDef convert(proto::NodeProto& node) {
    NodeDef def{.name = node.name().empty() && node.output_size() > 0 ? node.output(0) : node.name(),
                .type = node.op_type(),
                .domain = is_standard(node.domain()) ? "" : node.domain(),
                .overload = node.overload(),
                .inputs = {node.input().begin(), node.input().end()},
                .outputs = {node.output().begin(), node.output().end()}};
    for (auto& attribute : *node.mutable_attribute()) def.attributes[attribute.name()] = convert(attribute);
    return def;
  }

  GraphDef convert(proto::GraphProto& graph) {
    GraphDef def;
    for (const auto& input : graph.input()) def.inputs.push_back(convert_input(input));
    for (const auto& output : graph.output()) def.outputs.push_back(output.name());
    for (auto& tensor : *graph.mutable_initializer()) def.initializers[tensor.name()] = take(tensor);
    for (auto& tensor : *graph.mutable_sparse_initializer()) {
      StoredTensor stored = take(tensor);
      def.initializers[tensor.values().name()] = std::move(stored);
    }
    for (auto& node : *graph.mutable_node()) def.nodes.push_back(convert(node));
    return def;
  }

  FunctionDef convert(proto::FunctionProto& function) {
    FunctionDef def{.opset = standard_opset(function.opset_import())};
    if (def.opset == 0) def.opset = model_.opset;
    for (const std::string& input : function.input()) def.body.inputs.push_back({input});
    def.body.outputs.assign(function.output().begin(), function.output().end());
    for (auto& node : *function.mutable_node()) def.body.nodes.push_back(convert(node));
    for (auto& attribute : *function.mutable_attribute_proto()) def.defaults[attribute.name()] = convert(attribute);
    return def;
  }

  ModelDef model_;
};

}  // namespace

StoredTensor take_tensor(proto::TensorProto& tensor) {
  StoredTensor stored{tensor.name(), tensor.data_type(), {tensor.dims().begin(), tensor.dims().end()}};
  stored.is_external = tensor.data_location() == proto::TensorProto::EXTERNAL;
  if (stored.is_external) {
    for (const auto& entry : tensor.external_data()) stored.external[entry.key()] = entry.value();
    stored.external.try_emplace("location");
  } else {
    stored.data = tensor.raw_data().empty() ? typed_data(tensor) : Bytes::own(std::move(*tensor.mutable_raw_data()));
  }
  return stored;
}

StoredTensor take_tensor(proto::SparseTensorProto& tensor) {
  StoredTensor stored = take_tensor(*tensor.mutable_values());
  stored.shape.assign(tensor.dims().begin(), tensor.dims().end());
  stored.positions = std::make_shared<StoredTensor>(take_tensor(*tensor.mutable_indices()));
  return stored;
}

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

ModelDef parse_model(const Bytes& bytes, const std::string& name) {
  proto::ModelProto model;
  parse_message(bytes, name, model);
  return Converter().convert(model);
}

}  // namespace tenon::onnx
