#include <onnx-ml.pb.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <functional>
#include <set>

#include "base/arithmetic.h"
#include "base/file.h"
#include "edit/files.h"
#include "edit/links.h"

namespace tenon::edit {
namespace {

namespace proto = ::onnx;

/// Smaller tensors always stay in the model, where shape inference looks for axes and target shapes.
constexpr size_t kMinExternalBytes = 1024;
/// So that each tensor can be mapped.
constexpr int64_t kExternalAlignment = 4096;

struct Place {
  std::string location;
  size_t offset = 0;
};
/// Where a large tensor's elements go. Null keeps them all in the model.
using Placer = std::function<Place(const Tensor&)>;

template <class... Visitors>
struct Overloaded : Visitors... {
  using Visitors::operator()...;
};

template <class Message>
void restore(const std::string& bytes, Message& message) {
  TENON_ASSERT(message.ParseFromString(bytes));
}

template <class Message>
void put_opsets(const Opsets& opsets, Message& message) {
  for (const auto& [domain, version] : opsets) {
    auto& opset = *message.add_opset_import();
    opset.set_domain(domain);
    opset.set_version(version);
  }
}

void put_declaration(const Declaration& declaration, proto::ValueInfoProto& info) {
  restore(declaration.rest, info);
  info.set_name(declaration.name);
  if (declaration.element_type == 0 && !declaration.shape) return;
  auto& type = *info.mutable_type()->mutable_tensor_type();
  type.set_elem_type(declaration.element_type);
  if (!declaration.shape) return;
  auto& shape = *type.mutable_shape();
  for (const Extent& extent : *declaration.shape) {
    auto& dim = *shape.add_dim();
    if (extent.size) {
      dim.set_dim_value(*extent.size);
    } else if (!extent.name.empty()) {
      dim.set_dim_param(extent.name);
    }
  }
}

class Writer {
 public:
  explicit Writer(Placer placer) : placer_(std::move(placer)) {}

  Bytes write(const Model& model) {
    proto::ModelProto message;
    restore(model.rest, message);
    // From version 4, an initializer need not be an input.
    message.set_ir_version(std::max<int64_t>(model.ir_version, 4));
    put_opsets(model.opsets, message);
    put(model.graph, *message.mutable_graph());
    for (const auto& [key, value] : model.metadata) {
      auto& entry = *message.add_metadata_props();
      entry.set_key(key);
      entry.set_value(value);
    }
    for (const Function& function : model.functions) put(function, *message.add_functions());
    if (message.ByteSizeLong() > INT_MAX)
      fail(ErrorCode::kUnsupported,
           "even without its large weights the model takes {}, and an ONNX file cannot pass 2 GB",
           format_bytes(message.ByteSizeLong()));
    return Bytes::own(message.SerializeAsString());
  }

 private:
  void put(const Constant& constant, proto::TensorProto& message) {
    const Tensor& tensor = constant.tensor;
    restore(constant.rest, message);
    message.set_data_type(constant.foreign_type != 0 ? constant.foreign_type : static_cast<int>(tensor.dtype()));
    for (const int64_t size : constant.is_shaped() ? tensor.shape() : constant.foreign_shape) message.add_dims(size);
    if (!placer_ || tensor.size_bytes() < kMinExternalBytes) {
      if (tensor.count() > 0) message.set_raw_data(tensor.data(), tensor.size_bytes());
      return;
    }
    const Place place = placer_(tensor);
    message.set_data_location(proto::TensorProto::EXTERNAL);
    for (const auto& [key, value] : {std::pair{"location", place.location},
                                     {"offset", std::to_string(place.offset)},
                                     {"length", std::to_string(tensor.size_bytes())}}) {
      auto& entry = *message.add_external_data();
      entry.set_key(key);
      entry.set_value(value);
    }
  }

  void put(const Attribute& attribute, proto::AttributeProto& message) {
    using Proto = proto::AttributeProto;
    // In the order of Attribute's alternatives.
    constexpr Proto::AttributeType kTypes[] = {Proto::INT,       Proto::FLOAT,    Proto::STRING, Proto::INTS,
                                               Proto::FLOATS,    Proto::STRINGS,  Proto::TENSOR, Proto::GRAPH,
                                               Proto::UNDEFINED, Proto::UNDEFINED};
    message.set_type(kTypes[attribute.index()]);
    std::visit(Overloaded{[&](int64_t value) { message.set_i(value); }, [&](float value) { message.set_f(value); },
                          [&](const std::string& value) { message.set_s(value); },
                          [&](const std::vector<int64_t>& all) { message.mutable_ints()->Add(all.begin(), all.end()); },
                          [&](const std::vector<float>& all) { message.mutable_floats()->Add(all.begin(), all.end()); },
                          [&](const std::vector<std::string>& all) {
                            for (const std::string& value : all) message.add_strings(value);
                          },
                          [&](const Constant& value) { put(value, *message.mutable_t()); },
                          [&](const std::shared_ptr<const Body>& body) { put(*body, *message.mutable_g()); },
                          [&](const onnx::AttributeReference& reference) {
                            message.set_ref_attr_name(reference.name);
                            message.set_type(static_cast<Proto::AttributeType>(reference.type));
                          },
                          [&](const onnx::OpaqueAttribute& value) { restore(value.bytes, message); }},
               attribute);
  }

  void put(const onnx::Attributes& attributes, google::protobuf::RepeatedPtrField<proto::AttributeProto>& messages) {
    for (const auto& [name, value] : attributes) {
      auto& attribute = *messages.Add();
      put(value, attribute);
      attribute.set_name(name);
    }
  }

  void put(const Node& node, proto::NodeProto& message) {
    restore(node.rest, message);
    message.set_op_type(node.type);
    if (!node.name.empty()) message.set_name(node.name);
    if (!node.domain.empty()) message.set_domain(node.domain);
    for (const std::string& name : node.inputs) message.add_input(name);
    for (const std::string& name : node.outputs) message.add_output(name);
    if (!node.overload.empty()) message.set_overload(node.overload);
    put(node.attributes, *message.mutable_attribute());
  }

  void put(const Body& body, proto::GraphProto& message) {
    restore(body.rest, message);
    if (message.name().empty()) message.set_name("graph");
    std::set<std::string_view> inner;
    for (const Node& node : body.nodes) {
      put(node, *message.add_node());
      inner.insert(node.outputs.begin(), node.outputs.end());
    }
    for (const Declaration& input : body.inputs) put_declaration(input, *message.add_input());
    for (const Declaration& output : body.outputs) {
      put_declaration(output, *message.add_output());
      inner.erase(output.name);
    }
    for (const auto& [name, constant] : body.initializers) {
      auto& tensor = *message.add_initializer();
      put(constant, tensor);
      tensor.set_name(name);
      if (!constant.is_input) continue;
      Declaration input{name, tensor.data_type(), std::vector<Extent>()};
      for (const int64_t size : tensor.dims()) input.shape->push_back({size});
      put_declaration(input, *message.add_input());
    }
    for (const Declaration& declaration : body.declarations)
      if (inner.erase(declaration.name) > 0) put_declaration(declaration, *message.add_value_info());
  }

  void put(const Function& function, proto::FunctionProto& message) {
    restore(function.rest, message);
    message.set_domain(function.domain);
    message.set_name(function.name);
    if (!function.overload.empty()) message.set_overload(function.overload);
    for (const std::string& name : function.required_attributes) message.add_attribute(name);
    put(function.defaults, *message.mutable_attribute_proto());
    put_opsets(function.opsets, message);
    for (const Declaration& input : function.body.inputs) message.add_input(input.name);
    for (const Declaration& output : function.body.outputs) message.add_output(output.name);
    for (const Node& node : function.body.nodes) put(node, *message.add_node());
  }

  Placer placer_;
};

size_t weight_bytes(const Body& body) {
  size_t bytes = 0;
  for (const auto& [name, constant] : body.initializers) bytes += constant.tensor.size_bytes();
  for (const Node& node : body.nodes) {
    if (const Constant* value = node.find<Constant>("value")) bytes += value->tensor.size_bytes();
    for (const Body* inner : subgraphs_of(node)) bytes += weight_bytes(*inner);
  }
  return bytes;
}

size_t weight_bytes(const Model& model) {
  size_t bytes = weight_bytes(model.graph);
  for (const Function& function : model.functions) bytes += weight_bytes(function.body);
  return bytes;
}

/// Places tensors one after another, in a file that grows by `append`.
Placer in_sequence(std::string location, std::function<void(std::span<const std::byte>)> append) {
  return [location = std::move(location), append = std::move(append), size = size_t{0}](const Tensor& tensor) mutable {
    const size_t offset = round_up(static_cast<int64_t>(size), kExternalAlignment);
    append(std::vector<std::byte>(offset - size));
    append({tensor.data(), tensor.size_bytes()});
    size = offset + tensor.size_bytes();
    return Place{location, offset};
  };
}

}  // namespace

SourceModel to_source(const Model& model, const std::string& data_location, size_t max_inline_bytes) {
  const size_t bytes = weight_bytes(model);
  if (bytes <= max_inline_bytes) return {model.name, Writer(nullptr).write(model)};
  std::vector<std::byte> data;
  data.reserve(bytes + model.graph.initializers.size() * kExternalAlignment);
  const auto append = [&](std::span<const std::byte> part) { data.insert(data.end(), part.begin(), part.end()); };
  SourceModel source{model.name, Writer(in_sequence(data_location, append)).write(model)};
  source.external_data[data_location] = Bytes::own(std::move(data));
  return source;
}

void save_model(const Model& model, const std::string& path, size_t max_inline_bytes) {
  AtomicFile file(path);
  if (weight_bytes(model) <= max_inline_bytes) {
    file.write(Writer(nullptr).write(model).span());
    return file.commit();
  }
  std::string data_path = path + ".data";
  for (int number = 2; access(data_path.c_str(), F_OK) == 0; ++number)
    data_path = tenon::format("{}.{}.data", path, number);
  AtomicFile data(data_path);
  const auto append = [&](std::span<const std::byte> part) { data.write(part); };
  file.write(Writer(in_sequence(data_path.substr(path.rfind('/') + 1), append)).write(model).span());
  data.commit();
  try {
    file.commit();
  } catch (const Error&) {
    unlink(data_path.c_str());
    throw;
  }
}

}  // namespace tenon::edit
