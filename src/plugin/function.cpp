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

onnx::Attribute default_of(const std::string& name, Proto::AttributeType type, const AttributeValue& value) {
  const auto integers = as_numbers<int64_t>(value);
  const auto reals = as_numbers<float>(value);
  if (type == Proto::INT && integers && integers->size() == 1) return integers->front();
  if (type == Proto::FLOAT && reals && reals->size() == 1) return reals->front();
  if (type == Proto::INTS && integers) return *integers;
  if (type == Proto::FLOATS && reals) return *reals;
  fail(ErrorCode::kInvalidArgument, "the default of {} does not fit the composition's input of that name", quote(name));
}

/// input -> Cast(Constant(the caller's attribute))
void take_as_attribute(const edit::Declaration& input, const AttributeMap& defaults, edit::Body& body,
                       edit::Function& declared) {
  const std::optional<DType> dtype = dtype_from_number(input.element_type);
  if (!dtype || !input.shape || input.shape->size() > 1)
    fail(ErrorCode::kInvalidArgument, "the input {} stands for an attribute, so it must be a scalar or a vector",
         quote(input.name));
  const bool is_real = is_float(*dtype), is_list = !input.shape->empty();
  const auto type = is_real ? (is_list ? Proto::FLOATS : Proto::FLOAT) : (is_list ? Proto::INTS : Proto::INT);
  if (const auto fallback = defaults.find(input.name); fallback != defaults.end()) {
    declared.defaults[input.name] = default_of(input.name, type, fallback->second);
  } else {
    declared.required_attributes.push_back(input.name);
  }
  const std::string raw = edit::Names(body).fresh(input.name + "_attribute");
  const std::string key = format("value_{}{}", is_real ? "float" : "int", is_list ? "s" : "");
  body.nodes.insert(body.nodes.begin(), {{"Constant", {}, {raw}, {{key, onnx::AttributeReference{input.name, type}}}},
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
  edit::Function declared = {.domain = like.domain, .name = like.type, .opsets = graph.opsets};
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
  declared.body = std::move(body);
  add_function(model, std::move(declared));
}

}  // namespace tenon
