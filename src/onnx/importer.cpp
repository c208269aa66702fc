#include "onnx/importer.h"

#include <algorithm>
#include <utility>

#include "onnx/forks.h"
#include "onnx/host_steps.h"
#include "onnx/links.h"
#include "onnx/operators.h"
#include "onnx/plugins.h"

namespace tenon::onnx {
namespace {

constexpr int kMaxDepth = 64;
/// Nodes, subgraphs and steps of recurrent layers, with functions inlined and loops unrolled.
constexpr int64_t kMaxSteps = 200'000;
constexpr int64_t kMaxPrimitives = 1'000'000;

/// These see a first input of fewer than 8 bits as one of 8.
constexpr std::string_view kMovers[] = {"Flatten", "Gather", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze"};
constexpr std::string_view kTypeChangers[] = {"Cast", "CastLike", "Shape", "Size"};

}  // namespace

Attributes Scope::resolve(const Attributes& attributes) const {
  if (parent) return parent->resolve(attributes);
  Attributes resolved;
  for (const auto& [name, attribute] : attributes) {
    const auto* reference = std::get_if<AttributeReference>(&attribute);
    if (!reference) {
      resolved[name] = attribute;
    } else if (const auto found = arguments.find(reference->name); found != arguments.end()) {
      resolved[name] = found->second;
    }
  }
  return resolved;
}

void Importer::count_steps(int64_t count) {
  if (count > kMaxSteps - steps_ || std::ssize(graph_.nodes) > kMaxPrimitives)
    fail(ErrorCode::kUnsupported,
         "with its functions inlined and its loops unrolled, the model has over {} steps or {} primitives. Shorten its "
         "loops",
         kMaxSteps, kMaxPrimitives);
  steps_ += count;
}

std::vector<Operand> Importer::lower_graph(Scope& scope) {
  // An operator may catch an error and lower its subgraph another way.
  const std::unique_ptr<int, void (*)(int*)> leave(&++depth_, [](int* depth) { --*depth; });
  if (depth_ > kMaxDepth)
    fail(ErrorCode::kUnsupported, "subgraphs and functions nest more than {} deep, or a function calls itself",
         kMaxDepth);
  count_steps(1 + std::ssize(scope.graph.nodes));
  std::set<std::string> wanted;
  for (const Declaration& output : scope.graph.outputs) wanted.insert(output.name);
  try {
    lower_nodes(scope, needed_nodes(scope.graph), wanted);
  } catch (const RanksDiffer& error) {
    // No fork around this graph could mend it.
    throw Error(error.code(), error.what());
  }
  std::vector<Operand> outputs;
  outputs.reserve(scope.graph.outputs.size());
  for (const Declaration& output : scope.graph.outputs) outputs.push_back(look_up(scope, output.name));
  return outputs;
}

void Importer::lower_nodes(Scope& scope, std::vector<const Node*> nodes, const std::set<std::string>& wanted) {
  for (size_t next = 0; next < nodes.size();) {
    try {
      lower_named(scope, *nodes[next]);
      ++next;
    } catch (const Undecided& undecided) {
      nodes = lower_fork(*this, scope, std::span(nodes).subspan(std::exchange(next, 0)), wanted, undecided.condition);
    }
  }
}

void Importer::lower_named(Scope& scope, const Node& node) {
  try {
    lower_node(scope, node);
  } catch (const Error& error) {
    // Past a few levels, the callers' names would only bury the cause.
    if (depth_ > 4 && std::string_view(error.what()).starts_with("node ")) throw;
    fail(error.code(), "node {} ({}): {}", quote(node.label()), printable(node.type), error.what());
  }
}

Operand Importer::add_constant(const Constant& constant, const std::string& name) {
  if (std::optional<Codes> narrow = narrow_type(constant.foreign_type)) {
    narrow->stored = graph_.add_constant(constant.tensor, name);
    narrow->shape = to_shape(constant.foreign_shape);
    narrow->packing = Codes::Packing::kFlat;
    return *narrow;
  }
  try {
    if (constant.foreign_type != 0) to_dtype(constant.foreign_type);
  } catch (const Error& error) {
    if (name.empty()) throw;
    fail(error.code(), "tensor {}: {}", quote(name), error.what());
  }
  return graph_.add_constant(constant.tensor, name);
}

Operand Importer::look_up(Scope& scope, const std::string& name) {
  if (name.empty()) return {};
  for (Scope* at = &scope; at; at = at->parent) {
    if (const auto found = at->values.find(name); found != at->values.end()) return found->second;
    if (const auto found = at->graph.initializers.find(name); found != at->graph.initializers.end())
      return at->values[name] = add_constant(found->second, name);
  }
  fail(ErrorCode::kInvalidFile, "no input, initializer or node gives the tensor {}. Export the model again",
       quote(name));
}

void Importer::lower_node(Scope& scope, const Node& node) {
  ++nodes_lowered_;
  std::vector<Operand> inputs, outputs;
  inputs.reserve(node.inputs.size());
  for (const std::string& name : node.inputs) inputs.push_back(look_up(scope, name));
  const Function* const function = model_.function_for(node);
  if (const std::string* text = model_.plugin_for(node)) {
    Lowering lowering(*this, scope, node, std::move(inputs));
    const Composer composer = [&](std::span<const ValueId> operands, Attributes attributes) {
      Node caller = node;
      caller.attributes = std::move(attributes);
      return compose(*function, scope, caller, operands);
    };
    const PluginText plugin = parse_plugin(*text);
    check_attributes_are_declared(node, plugin);
    lower_plugin(lowering, plugin, function ? composer : Composer());
    outputs = lowering.finish();
  } else if (function) {
    outputs = call(*function, scope, node, inputs);
  } else {
    const Operator* op = find_operator(node, scope.opset);
    if (!op) fail(ErrorCode::kUnsupported, "this operator is not supported at opset {}", scope.opset);
    const Codes* const first = inputs.empty() ? nullptr : std::get_if<Codes>(inputs.data());
    const bool keeps_type = std::ranges::count(kMovers, op->name) > 0;
    std::optional<Codes> narrow;
    if (first && (keeps_type || std::ranges::count(kTypeChangers, op->name) > 0)) {
      Builder builder(graph_);
      builder.set_origins({scope.prefix + node.label()});
      narrow = *first;
      inputs[0] = narrow->unpacked(builder);
    }
    Lowering lowering(*this, scope, node, std::move(inputs));
    op->lower(lowering);
    outputs = lowering.finish();
    if (const ValueId* moved =
            narrow && keeps_type && !outputs.empty() ? std::get_if<ValueId>(outputs.data()) : nullptr)
      outputs[0] = Codes{*moved, narrow->dtype, narrow->bits, graph_[*moved].shape};
  }
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    const std::string& name = node.outputs[i];
    if (name.empty()) continue;
    if (const ValueId* value = std::get_if<ValueId>(&outputs[i]); value && graph_[*value].name.empty())
      graph_[*value].name = scope.prefix + name;
    scope.values[name] = std::move(outputs[i]);
  }
  folder_.catch_up();
}

std::vector<Operand> Importer::call(const Function& function, const Scope& caller, const Node& node,
                                    const std::vector<Operand>& inputs) {
  const Body& body = function.body;
  if (inputs.size() > body.inputs.size() || node.outputs.size() > body.outputs.size())
    fail(ErrorCode::kInvalidFile, "it has {} inputs and {} outputs, but the function has {} and {}", inputs.size(),
         node.outputs.size(), body.inputs.size(), body.outputs.size());
  Scope scope{.graph = body,
              .opset = model_.opset_of(function),
              .prefix = caller.prefix + node.label() + "/",
              .arguments = caller.resolve(node.attributes)};
  scope.arguments.insert(function.defaults.begin(), function.defaults.end());
  for (size_t i = 0; i < body.inputs.size(); ++i)
    scope.values[body.inputs[i].name] = i < inputs.size() ? inputs[i] : Operand();
  return lower_graph(scope);
}

Graph Importer::compose(const Function& function, const Scope& caller, const Node& node,
                        std::span<const ValueId> inputs) {
  Graph body{.symbols = graph_.symbols};
  Builder builder(body);
  std::vector<Operand> operands;
  for (const ValueId input : inputs) {
    const Value& value = graph_[input];
    const ValueId port = builder.input(std::to_string(operands.size()), value.dtype, value.shape);
    operands.emplace_back(value.constant ? builder.constant(*value.constant) : port);
  }
  Importer inner(model_, body, nullptr);
  inner.depth_ = depth_, inner.steps_ = steps_;
  for (const Operand& output : inner.call(function, caller, node, operands)) {
    if (!std::holds_alternative<ValueId>(output))
      fail(ErrorCode::kUnsupported, "an output of its composition is not a tensor");
    builder.output(std::to_string(body.outputs.size()), std::get<ValueId>(output));
  }
  inner.folder().finish();
  steps_ = inner.steps_;
  return body;
}

std::optional<Dim> Importer::widened_batch(ValueId x) {
  if (!batch_) return std::nullopt;
  if (batch_->is_first_import && graph_[x].rank() > 0 && graph_[x].shape[0] == batch_->size)
    batch_->reshapes.insert(nodes_lowered_);
  return batch_->reshapes.contains(nodes_lowered_) ? std::optional(batch_->size) : std::nullopt;
}

}  // namespace tenon::onnx
