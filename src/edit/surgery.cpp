#include "edit/surgery.h"

#include <algorithm>
#include <cctype>

#include "edit/types.h"

namespace tenon::edit {
namespace {

constexpr size_t kMostSuggestions = 4;

const Declaration* find_in(const std::vector<Declaration>& declarations, const std::string& name) {
  const auto found = std::ranges::find(declarations, name, &Declaration::name);
  return found == declarations.end() ? nullptr : &*found;
}

void require_value(const Body& graph, const std::string& name) {
  if (has_value(graph, name)) return;
  NameList similar;
  for (const Node& node : graph.nodes) {
    if (!name.empty() && node.name == name)
      fail(ErrorCode::kInvalidArgument, "{} is a node, not a tensor. It reads {} and writes {}", quote(name),
           join(node.inputs, ", ", quote), join(node.outputs, ", ", quote));
    for (const std::string& output : node.outputs)
      if (similar.size() < kMostSuggestions && output.find(name) != std::string::npos) similar.push_back(output);
  }
  fail(ErrorCode::kInvalidArgument, "the model has no tensor named {}. {}", quote(name),
       similar.empty() ? "`tenon edit --list` shows them all" : "Some names hold that: " + join(similar, ", ", quote));
}

void require_values(const Body& graph, const NameList& names) {
  std::set<std::string_view> seen;
  for (const std::string& name : names) {
    require_value(graph, name);
    if (!seen.insert(name).second) fail(ErrorCode::kInvalidArgument, "the tensor {} is named twice", quote(name));
  }
}

/// ONNX's checker wants a type and a rank for each input and output.
Declaration declaration_of(const Body& graph, const Types& types, const std::string& name) {
  for (const auto* list : {&graph.inputs, &graph.outputs})
    if (const Declaration* found = find_in(*list, name); found && (found->shape || !types.find(name))) return *found;
  if (const TensorType* type = types.find(name)) return declare(name, *type, types);
  if (const Declaration* found = find_in(graph.declarations, name); found && found->shape) return *found;
  fail(ErrorCode::kUnsupported,
       "the type of {} is not known{}. Choose another tensor, or export the model with its shapes recorded",
       quote(name), types.failures.empty() ? "" : ", because of " + types.failures.front());
}

/// Sends what nodes write to these names somewhere unread, so that something else can give them.
void detach(Body& graph, const NameList& names) {
  Names fresh(graph);
  for (Node& node : graph.nodes)
    for (std::string& output : node.outputs)
      if (std::ranges::count(names, output) > 0) output = fresh.fresh(output.append("_unused"));
  for (const std::string& name : names) graph.initializers.erase(name);
}

/// Throws unless the node's inputs are all that its outputs are computed from, apart from constants.
void require_closed(const Body& graph, const Node& node) {
  const Links links(graph);
  for (const std::string& output : node.outputs) {
    if (!links.producer(output) || std::ranges::count(node.inputs, output) > 0)
      fail(ErrorCode::kInvalidArgument, "{} is not computed by the part to replace, so it cannot be its output",
           quote(output));
    std::set<std::string> seen(node.inputs.begin(), node.inputs.end());
    for (NameList pending = {output}; !pending.empty();) {
      const std::string name = std::move(pending.back());
      pending.pop_back();
      if (!seen.insert(name).second) continue;
      if (find_in(graph.inputs, name))
        fail(ErrorCode::kInvalidArgument,
             "{} depends on the model's input {} by a path that passes none of {}. Name every tensor that the part to "
             "replace reads",
             quote(output), quote(name), join(node.inputs, ", ", quote));
      if (const std::optional<int> producer = links.producer(name))
        std::ranges::move(names_read(graph.nodes[*producer]), std::back_inserter(pending));
    }
  }
}

void require_same_types(const Model& model, const Node& node, const Types& before) {
  const Types after = infer_types(model);
  for (const std::string& failure : after.failures)
    if (std::ranges::count(before.failures, failure) == 0)
      fail(ErrorCode::kInvalidArgument, "{}. An operator of your own needs a domain, as in com.example.{}", failure,
           printable(node.type));
  for (const std::string& name : node.outputs) {
    const TensorType *was = before.find(name), *is = after.find(name);
    if (was && is && (was->dtype != is->dtype || typical(was->shape) != typical(is->shape)))
      fail(ErrorCode::kInvalidArgument, "{} would make {} {}{}, where it was {}{}", printable(node.type), quote(name),
           name_of(is->dtype), to_string(is->shape), name_of(was->dtype), to_string(was->shape));
  }
}

}  // namespace

bool has_value(const Body& graph, const std::string& name) {
  const auto writes = [&](const Node& node) { return std::ranges::count(node.outputs, name) > 0; };
  return !name.empty() &&
         (find_in(graph.inputs, name) || graph.initializers.contains(name) || std::ranges::any_of(graph.nodes, writes));
}

void extract(Model& model, const NameList& inputs, const NameList& outputs) {
  Body& graph = model.graph;
  require_values(graph, inputs);
  require_values(graph, outputs);
  const Types types = infer_types(model);
  std::vector<Declaration> new_inputs, new_outputs;
  for (const std::string& name : inputs) new_inputs.push_back(declaration_of(graph, types, name));
  for (const Declaration& input : graph.inputs)
    if (!find_in(new_inputs, input.name)) new_inputs.push_back(input);
  for (const std::string& name : outputs) new_outputs.push_back(declaration_of(graph, types, name));
  graph.inputs = std::move(new_inputs);
  if (!outputs.empty()) graph.outputs = std::move(new_outputs);
  detach(graph, inputs);
  remove_dead_code(graph);

  const Links links(graph);
  const auto is_unused = [&](const std::string& name) {
    return links.consumers(name).empty() && !links.is_output(name);
  };
  if (const auto unused = std::ranges::find_if(inputs, is_unused); unused != inputs.end())
    fail(ErrorCode::kInvalidArgument, "no output depends on {}, so it cannot be an input. The outputs are {}",
         quote(*unused), join(graph.outputs, ", ", [](const Declaration& output) { return quote(output.name); }));
  std::erase_if(graph.inputs, [&](const Declaration& input) { return is_unused(input.name); });
}

void expose(Model& model, const NameList& names) {
  require_values(model.graph, names);
  const Types types = infer_types(model);
  for (const std::string& name : names)
    if (!find_in(model.graph.outputs, name)) model.graph.outputs.push_back(declaration_of(model.graph, types, name));
}

void rename(Model& model, const Renaming& renaming) {
  // A subgraph's own names count, since ONNX lets none of them hide an outer one. The names of nodes do not.
  Body values = model.graph;
  for (Node& node : values.nodes) node.name.clear();
  const Names names(values);
  std::set<std::string_view> given;
  for (const auto& [from, to] : renaming) {
    require_value(model.graph, from);
    if (to.empty()) fail(ErrorCode::kInvalidArgument, "the new name for {} is empty", quote(from));
    if (!given.insert(to).second || (names.is_taken(to) && !renaming.contains(to)))
      fail(ErrorCode::kInvalidArgument, "{} cannot become {}, because another tensor has that name", quote(from),
           quote(to));
  }
  rename_values(model.graph, renaming);
}

void set_operator(Node& node, const std::string& name, Model& model) {
  const size_t dot = name.rfind('.');
  node.type = name.substr(dot + 1);
  node.domain = dot == std::string::npos ? "" : name.substr(0, dot);
  if (node.domain == "ai.onnx") node.domain.clear();
  const auto is_plain = [](unsigned char c) { return std::isalnum(c) || c == '_' || c == '.' || c == '-'; };
  if (node.type.empty() || dot == 0 || !std::ranges::all_of(name, is_plain))
    fail(ErrorCode::kInvalidArgument, "{} is not an operator's name, such as Relu or com.example.Gelu", quote(name));
  if (!node.domain.empty()) model.opsets.try_emplace(node.domain, 1);
}

void replace(Model& model, Node node) {
  Body& graph = model.graph;
  if (node.outputs.empty()) fail(ErrorCode::kInvalidArgument, "the part to replace needs at least one output");
  for (const std::string& name : node.inputs) require_value(graph, name);
  require_values(graph, node.outputs);
  require_closed(graph, node);
  // Nothing can work out the types of an operator that it does not know, so they are recorded.
  const Types types = infer_types(model);
  for (const std::string& name : node.outputs)
    if (const TensorType* type = types.find(name); type && !find_in(graph.declarations, name))
      graph.declarations.push_back(declare(name, *type, types));
  node.name = Names(graph).fresh(node.type);
  detach(graph, node.outputs);
  graph.nodes.push_back(node);
  remove_dead_code(graph);
  try {
    sort_nodes(graph);
  } catch (const Error&) {
    fail(ErrorCode::kInvalidArgument, "one of the inputs {} is computed from the outputs {}",
         join(node.inputs, ", ", quote), join(node.outputs, ", ", quote));
  }
  if (node.domain.empty()) require_same_types(model, node, types);
}

}  // namespace tenon::edit
