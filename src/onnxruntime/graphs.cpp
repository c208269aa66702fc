#include "onnxruntime/graphs.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "onnx/links.h"

namespace tenon::ort {
namespace {

onnx::Body body_of(Ort::ConstGraph graph);

onnx::Constant constant_of(Ort::ConstValue value, const std::shared_ptr<void>& owner) {
  const Ort::TensorTypeAndShapeInfo info = value.GetTensorTypeAndShapeInfo();
  const int type = info.GetElementType();
  const std::vector<int64_t> shape = info.GetShape();
  const size_t bytes = type == ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING ? 0 : value.GetTensorSizeInBytes();
  const auto over_data = [&](DType dtype, const std::vector<int64_t>& sizes) {
    if (bytes == 0) return Tensor(dtype, sizes);
    return Tensor(dtype, sizes, {owner, static_cast<std::byte*>(const_cast<void*>(value.GetTensorRawData()))});
  };
  if (const std::optional<DType> dtype = dtype_from_number(type)) return {over_data(*dtype, shape)};
  onnx::Constant constant = {.foreign_type = type};
  if (!constant.is_shaped()) constant.foreign_shape = shape;
  constant.tensor = over_data(DType::kU8, constant.is_shaped() ? shape : std::vector{static_cast<int64_t>(bytes)});
  return constant;
}

onnx::Constant initializer_of(Ort::ConstValueInfo info) {
  Ort::ConstValue value{nullptr};
  Ort::ThrowOnError(info.GetInitializer(value));
  return constant_of(value, std::make_shared<bool>());
}

template <class T>
T single(Ort::ConstOpAttr attribute) {
  T value{};
  Ort::ThrowOnError(attribute.GetValue(value));
  return value;
}

template <class T>
std::vector<T> several(Ort::ConstOpAttr attribute) {
  std::vector<T> values;
  Ort::ThrowOnError(attribute.GetValueArray(values));
  return values;
}

onnx::Attribute attribute_of(Ort::ConstOpAttr attribute) {
  OrtOpAttrType type = ORT_OP_ATTR_UNDEFINED;
  // It fails for a kind that the API cannot give.
  const Ort::Status ignored(Ort::GetApi().OpAttr_GetType(attribute, &type));
  switch (type) {
    case ORT_OP_ATTR_INT: return single<int64_t>(attribute);
    case ORT_OP_ATTR_FLOAT: return single<float>(attribute);
    case ORT_OP_ATTR_STRING: return single<std::string>(attribute);
    case ORT_OP_ATTR_INTS: return several<int64_t>(attribute);
    case ORT_OP_ATTR_FLOATS: return several<float>(attribute);
    case ORT_OP_ATTR_STRINGS: return several<std::string>(attribute);
    case ORT_OP_ATTR_TENSOR: {
      const auto value = std::make_shared<Ort::Value>(nullptr);
      Ort::ThrowOnError(attribute.GetTensorAttributeAsOrtValue(*value));
      return constant_of(value->GetConst(), value);
    }
    default: return onnx::OpaqueAttribute();
  }
}

std::string domain_named(const std::string& domain) { return domain == "ai.onnx" ? "" : domain; }

onnx::Node node_of(Ort::ConstNode given) {
  onnx::Node node = {.type = given.GetOperatorType(),
                     .inputs = names_of(given.GetInputs()),
                     .outputs = names_of(given.GetOutputs()),
                     .name = given.GetName(),
                     .domain = domain_named(given.GetDomain())};
  for (const Ort::ConstOpAttr& attribute : given.GetAttributes())
    node.attributes[attribute.GetName()] = attribute_of(attribute);
  for (const auto& [name, graph] : given.GetSubgraphs())
    node.attributes[name] = std::make_shared<const onnx::Body>(body_of(graph));
  return node;
}

onnx::Body body_of(Ort::ConstGraph graph) {
  onnx::Body body;
  for (const Ort::ConstValueInfo& value : graph.GetInitializers())
    if (!value.IsFromOuterScope()) body.initializers[value.GetName()] = initializer_of(value);
  for (const Ort::ConstValueInfo& value : graph.GetInputs())
    if (!body.initializers.contains(value.GetName())) body.inputs.push_back(declaration_of(value));
  std::ranges::transform(graph.GetOutputs(), std::back_inserter(body.outputs), declaration_of);
  std::ranges::transform(graph.GetNodes(), std::back_inserter(body.nodes), node_of);
  return body;
}

std::map<std::string, std::string> metadata_of(Ort::ConstGraph graph) {
  const Ort::ModelMetadata given = graph.GetModelMetadata();
  Ort::AllocatorWithDefaultOptions allocator;
  std::map<std::string, std::string> metadata;
  for (const Ort::AllocatedStringPtr& key : given.GetCustomMetadataMapKeysAllocated(allocator))
    metadata[key.get()] = given.LookupCustomMetadataMapAllocated(key.get(), allocator).get();
  return metadata;
}

}  // namespace

onnx::Declaration declaration_of(Ort::ConstValueInfo value) {
  onnx::Declaration declared = {value.GetName()};
  const OrtTypeInfo* known = nullptr;
  // It fails for a value whose type ONNX Runtime could not infer.
  const Ort::Status ignored(Ort::GetApi().GetValueInfoTypeInfo(value, &known));
  const Ort::ConstTypeInfo type(known);
  if (known == nullptr || type.GetONNXType() != ONNX_TYPE_TENSOR) return declared;
  const Ort::ConstTensorTypeAndShapeInfo info = type.GetTensorTypeAndShapeInfo();
  declared.element_type = info.GetElementType();
  if (!info.HasShape()) return declared;
  const std::vector<const char*> names = info.GetSymbolicDimensions();
  std::vector<onnx::Extent>& shape = declared.shape.emplace();
  for (const int64_t size : info.GetShape())
    shape.push_back(size >= 0 ? onnx::Extent{size} : onnx::Extent{.name = names.at(shape.size())});
  return declared;
}

std::vector<std::string> names_of(const std::vector<Ort::ConstValueInfo>& values) {
  std::vector<std::string> names;
  names.reserve(values.size());
  for (const Ort::ConstValueInfo& value : values) names.push_back(value == nullptr ? "" : value.GetName());
  return names;
}

HostGraph read_graph(Ort::ConstGraph graph) {
  const std::string path = graph.GetModelPath();
  HostGraph read = {.model = {.name = path.empty() ? "the session's model" : path,
                              .ir_version = std::max<int64_t>(graph.GetOnnxIRVersion(), 4),
                              .metadata = metadata_of(graph)},
                    .nodes = graph.GetNodes()};
  for (const auto& [domain, version] : graph.GetOperatorSets()) read.model.opsets[domain_named(domain)] = version;
  for (const Ort::ConstNode& node : read.nodes) {
    read.model.graph.nodes.push_back(node_of(node));
    for (const auto& values : {node.GetInputs(), node.GetImplicitInputs(), node.GetOutputs()}) {
      for (const Ort::ConstValueInfo& value : values) {
        if (value == nullptr || read.values.contains(value.GetName())) continue;
        read.values[value.GetName()] = declaration_of(value);
        if (value.IsConstantInitializer()) read.model.graph.initializers[value.GetName()] = initializer_of(value);
      }
    }
  }
  for (const Ort::ConstValueInfo& value : graph.GetOutputs()) read.outputs.insert(value.GetName());
  return read;
}

onnx::Model HostGraph::part(std::span<const int> indices, const std::vector<std::string>& input_names,
                            const std::vector<std::string>& output_names) const {
  onnx::Model cut = {
      .name = model.name, .opsets = model.opsets, .ir_version = model.ir_version, .metadata = model.metadata};
  for (const int index : indices) {
    for (const std::string& name : onnx::names_read(cut.graph.nodes.emplace_back(model.graph.nodes[index])))
      if (const auto found = model.graph.initializers.find(name); found != model.graph.initializers.end())
        cut.graph.initializers.insert(*found);
  }
  for (const std::string& name : input_names)
    if (!cut.graph.initializers.contains(name)) cut.graph.inputs.push_back(values.at(name));
  for (const std::string& name : output_names) cut.graph.outputs.push_back(values.at(name));
  return cut;
}

}  // namespace tenon::ort
