#include "plugin/function.h"

#include <onnx-ml.pb.h>

#include <algorithm>

#include "edit/public_forms.h"
#include "edit/rewrites.h"
#include "edit/surgery.h"
#include "onnx/plugin_text.h"

namespace tenon {
namespace {

using Proto = ::onnx::AttributeProto;

/// The first version of the file format whose functions have attributes with defaults.
constexpr int64_t kFunctionsIrVersion = 9;

void add_calls(const edit::Body& body, const edit::Node& like, std::vector<const edit::Node*>& calls) {
  for (const edit::Node& node : body.nodes) {
    if (node.domain == like.domain && node.type == like.type) calls.push_back(&node);
    for (const edit::Body* subgraph : edit::subgraphs_of(node)) add_calls(*subgraph, like, calls);
  }
}

/// The attributes that the operator may have. Those that the composition must take are true.
std::map<std::string, bool> attribute_names(const edit::Model& model, const std::string& name, const edit::Node& like,
                                            const AttributeMap& defaults) {
  std::map<std::string, bool> names = {{"plugin_version", false}, {"plugin_namespace", false}};
  if (const auto cuda = model.metadata.find(std::string(onnx::kPluginKeyPrefix) + name); cuda != model.metadata.end())
    for (const onnx::AttributeRule& rule : onnx::parse_plugin(cuda->second).attributes) names.emplace(rule.name, false);
  for (const auto& [key, value] : defaults) names.emplace(key, true);
  std::vector<const edit::Node*> calls;
  add_calls(model.graph, like, calls);
  for (const edit::Function& function : model.functions) add_calls(function.body, like, calls);
  for (const edit::Node* call : calls)
    for (const auto& [key, value] : call->attributes) names.emplace(key, true);
  return names;
}

template <class T>
std::optional<std::vector<T>> as_numbers(const AttributeValue& value) {
  if (const auto* one = std::get_if<int64_t>(&value)) return std::vector{static_cast<T>(*one)};
  if (const auto* all = std::get_if<std::vector<int64_t>>(&value)) return std::vector<T>(all->begin(), all->end());
  if (std::is_integral_v<T>) return std::nullopt;
  if (const auto* one = std::get_if<double>(&value)) return std::vector{static_cast<T>(*one)};
  if (const auto* all = std::get_if<std::vector<double>>(&value)) return std::vector<T>(all->begin(), all->end());
  return std::nullopt;
}

void set_default(Proto& attribute, const AttributeValue& value) {
  const bool is_list = attribute.type() == Proto::INTS || attribute.type() == Proto::FLOATS;
  const auto fits = [&](const auto& numbers) { return numbers && (is_list || numbers->size() == 1); };
  const auto integers = as_numbers<int64_t>(value);
  const auto reals = as_numbers<float>(value);
  if (attribute.type() == Proto::INT && fits(integers)) return attribute.set_i(integers->front());
  if (attribute.type() == Proto::FLOAT && fits(reals)) return attribute.set_f(reals->front());
  if (attribute.type() == Proto::INTS && fits(integers))
    return attribute.mutable_ints()->Add(integers->begin(), integers->end());
  if (attribute.type() == Proto::FLOATS && fits(reals))
    return attribute.mutable_floats()->Add(reals->begin(), reals->end());
  fail(ErrorCode::kInvalidArgument, "the default of {} does not fit the composition's input of that name",
       quote(attribute.name()));
}

/// input -> Cast(Constant(the caller's attribute))
void take_as_attribute(const edit::Declaration& input, const AttributeMap& defaults, edit::Body& body,
                       ::onnx::FunctionProto& declared) {
  const std::optional<DType> dtype = dtype_from_number(input.element_type);
  if (!dtype || !input.shape || input.shape->size() > 1)
    fail(ErrorCode::kInvalidArgument, "the input {} stands for an attribute, so it must be a scalar or a vector",
         quote(input.name));
  const bool is_real = is_float(*dtype), is_list = !input.shape->empty();
  Proto reference;
  reference.set_type(is_real ? (is_list ? Proto::FLOATS : Proto::FLOAT) : (is_list ? Proto::INTS : Proto::INT));
  if (const auto fallback = defaults.find(input.name); fallback != defaults.end()) {
    Proto& attribute = *declared.add_attribute_proto() = reference;
    attribute.set_name(input.name);
    set_default(attribute, fallback->second);
  } else {
    declared.add_attribute(input.name);
  }
  reference.set_ref_attr_name(input.name);
  const std::string raw = edit::Names(body).fresh(input.name + "_attribute");
  const std::string key = format("value_{}{}", is_real ? "float" : "int", is_list ? "s" : "");
  body.nodes.insert(body.nodes.begin(),
                    {{"Constant", {}, {raw}, {{key, edit::OpaqueAttribute{reference.SerializeAsString()}}}},
                     {"Cast", {raw}, {input.name}, {{"to", int64_t{input.element_type}}}}});
}

}  // namespace

void add_function(edit::Model& model, edit::Function function) {
  std::erase_if(model.functions,
                [&](const edit::Function& old) { return old.domain == function.domain && old.name == function.name; });
  if (!function.domain.empty()) model.opsets.try_emplace(function.domain, 1);
  model.opsets.insert(function.opsets.begin(), function.opsets.end());
  model.functions.push_back(std::move(function));
  model.ir_version = std::max(model.ir_version, kFunctionsIrVersion);
}

void add_composition(edit::Model& model, const std::string& name, edit::Model graph, const AttributeMap& defaults) {
  edit::Node like;
  edit::set_operator(like, name, model);
  // Other runtimes want a function's operators at the model's versions; Tenon takes each at its own.
  if (const int64_t opset = std::max(model.opset(), graph.opset()); opset <= edit::kNewestRaisedOpset)
    edit::raise_opset(model, opset), edit::raise_opset(graph, opset);

  edit::Body& body = graph.graph;
  ::onnx::FunctionProto declared;
  std::map<std::string, bool> attributes = attribute_names(model, name, like, defaults);
  while (!body.inputs.empty() && attributes.erase(body.inputs.back().name) > 0) {
    take_as_attribute(body.inputs.back(), defaults, body, declared);
    body.inputs.pop_back();
  }
  for (const auto& [key, is_needed] : attributes) {
    if (!is_needed) continue;
    fail(ErrorCode::kInvalidArgument,
         "{} has the attribute {}, so its composition needs an input of that name, after the operator's own",
         quote(name), quote(key));
  }
  for (const auto& [key, constant] : body.initializers)
    body.nodes.insert(body.nodes.begin(), {"Constant", {}, {key}, {{"value", constant}}});
  body.initializers.clear();

  for (edit::Function& function : graph.functions) add_function(model, std::move(function));
  for (const auto& [key, text] : graph.metadata)
    if (key.starts_with(onnx::kPluginKeyPrefix)) model.metadata.emplace(key, text);
  add_function(model, {like.domain, like.type, std::move(body), graph.opsets, declared.SerializeAsString()});
}

}  // namespace tenon
