#include "tenon/network.h"

#include <algorithm>

#include "edit/inference.h"
#include "edit/public_forms.h"
#include "edit/rewrites.h"
#include "edit/surgery.h"
#include "onnx/operators.h"

namespace tenon {
namespace {

using edit::NameList;
using Integers = std::vector<int64_t>;

/// Axes and the count of a split's parts have had their present form since then.
constexpr int kOldestOpset = 18;
constexpr int kMostOutputs = 1 << 16;

edit::Model empty_model(int opset) {
  if (opset < kOldestOpset || opset > onnx::kNewestOpset)
    fail(ErrorCode::kInvalidArgument, "a network's opset is from {} to {}, not {}", kOldestOpset, onnx::kNewestOpset,
         opset);
  return {.name = "the network", .opsets = {{"", opset}}, .ir_version = edit::ir_version_for(opset)};
}

AttributeMap window_attributes(const Integers& sizes, const WindowOptions& options) {
  return {{"kernel_shape", sizes},
          {"strides", Integers(sizes.size(), options.stride)},
          {"pads", Integers(2 * sizes.size(), options.padding)},
          {"dilations", Integers(sizes.size(), options.dilation)}};
}

}  // namespace

struct NetworkBuilder::State {
  // Open heights are taken in steps, or no network that halves and doubles them could be checked as it is built.
  State(TensorMap given, int opset)
      : weights(std::move(given)),
        model(empty_model(opset)),
        inference(model, /*in_steps=*/true, /*takes_sizes_from_data=*/true),
        names(model.graph) {}

  const edit::TensorType& type_of(const std::string& x) const {
    const edit::TensorType* type = inference.types().find(x);
    if (!type)
      fail(ErrorCode::kInvalidArgument, "the network has no tensor {}. Give a name that this builder returned",
           quote(x));
    return *type;
  }

  const Tensor& stored(const std::string& name) const {
    const auto found = weights.lower_bound(name);
    if (found != weights.end() && found->first == name) return found->second;
    fail(ErrorCode::kInvalidArgument, "there is no weight named {}. {}", quote(name),
         weights.empty() ? "Give the builder its weights"
                         : "The closest is " + quote((found == weights.end() ? std::prev(found) : found)->first));
  }

  std::string add_constant(const std::string& wish, const Tensor& tensor) {
    std::string name = edit::add_constant(model.graph, names, wish, {tensor});
    inference.add_constant(name, tensor);
    return name;
  }

  std::string weight(const std::string& name, DType dtype) {
    if (!added.contains({name, dtype})) added[{name, dtype}] = add_constant(name, convert(stored(name), dtype));
    used.insert(name);
    return added[{name, dtype}];
  }

  /// `x`, LAYER.weight, and LAYER.bias if there is one.
  NameList operands(const std::string& x, const std::string& layer) {
    const DType dtype = type_of(x).dtype;
    NameList inputs = {x, weight(layer + ".weight", dtype)};
    if (weights.contains(layer + ".bias")) inputs.push_back(weight(layer + ".bias", dtype));
    return inputs;
  }

  edit::Node make_node(const std::string& layer, const std::string& type, const NameList& inputs,
                       const AttributeMap& attributes) {
    edit::Node node{.inputs = inputs};
    edit::set_operator(node, type, model);
    edit::set_attributes(node, attributes);
    node.name = names.fresh(layer + "/" + node.type);
    return node;
  }

  NameList add(const std::string& layer, const std::string& type, const NameList& inputs,
               const AttributeMap& attributes = {}, int output_count = 1) {
    if (output_count < 1 || output_count > kMostOutputs)
      fail(ErrorCode::kInvalidArgument, "a node has from 1 to {} outputs, not {}", kMostOutputs, output_count);
    for (const std::string& x : inputs)
      if (!x.empty() && !names.is_taken(x)) type_of(x);
    edit::Node node = make_node(layer, type, inputs, attributes);
    for (int i = 0; i < output_count; ++i) node.outputs.push_back(names.fresh(node.name + "_output"));
    inference.add_node(node);
    return model.graph.nodes.emplace_back(std::move(node)).outputs;
  }

  void declare_value(const edit::Declaration& declaration) {
    const auto is_negative = [](const edit::Extent& extent) { return extent.size.value_or(0) < 0; };
    if (std::ranges::any_of(*declaration.shape, is_negative) || !inference.add_value(declaration))
      fail(ErrorCode::kInvalidArgument, "{} has a negative size or too many axes. To leave a size open, give it a name",
           quote(declaration.name));
  }

  void require_free(const std::string& name) const {
    if (names.is_taken(name))
      fail(ErrorCode::kInvalidArgument, "the name {} is {}", quote(name), name.empty() ? "empty" : "taken");
  }

  const TensorMap weights;
  edit::Model model;
  edit::Inference inference;
  edit::Names names;
  std::map<std::pair<std::string, DType>, std::string> added;
  std::set<std::string> used;
  std::vector<std::pair<std::string, std::string>> outputs;  ///< The name given, and the tensor.
};

NetworkBuilder::NetworkBuilder(TensorMap weights, int opset)
    : state_(std::make_unique<State>(std::move(weights), opset)) {}
NetworkBuilder::NetworkBuilder(NetworkBuilder&&) noexcept = default;
NetworkBuilder& NetworkBuilder::operator=(NetworkBuilder&&) noexcept = default;
NetworkBuilder::~NetworkBuilder() = default;

std::string NetworkBuilder::input(const std::string& name, DType dtype, const std::vector<DeclaredSize>& shape) {
  state_->require_free(name);
  const edit::Declaration declaration{name, static_cast<int>(dtype), edit::to_extents(shape)};
  state_->declare_value(declaration);
  state_->model.graph.inputs.push_back(declaration);
  return state_->names.fresh(name);
}

void NetworkBuilder::output(const std::string& name, const std::string& x) {
  state_->type_of(x);
  state_->require_free(name);
  state_->outputs.emplace_back(state_->names.fresh(name), x);
}

std::string NetworkBuilder::constant(const Tensor& tensor) { return state_->add_constant("/constant", tensor); }
std::string NetworkBuilder::weight(const std::string& name) {
  return state_->weight(name, state_->stored(name).dtype());
}
bool NetworkBuilder::has_weight(const std::string& name) const { return state_->weights.contains(name); }

std::vector<std::string> NetworkBuilder::unused_weights() const {
  NameList names;
  for (const auto& [name, tensor] : state_->weights)
    if (!state_->used.contains(name)) names.push_back(name);
  return names;
}

TensorDeclaration NetworkBuilder::describe(const std::string& x) const {
  return edit::to_public(declare(x, state_->type_of(x), state_->inference.types()));
}

std::string NetworkBuilder::op(const std::string& type, const NameList& inputs, const AttributeMap& attributes) {
  return state_->add("", type, inputs, attributes)[0];
}

NameList NetworkBuilder::op_with_outputs(const std::string& type, const NameList& inputs,
                                         const AttributeMap& attributes, int output_count) {
  return state_->add("", type, inputs, attributes, output_count);
}

NameList NetworkBuilder::custom_op(const std::string& type, const NameList& inputs, const AttributeMap& attributes,
                                   const std::vector<TensorDeclaration>& outputs) {
  for (const std::string& x : inputs)
    if (!x.empty()) state_->type_of(x);
  edit::Node node = state_->make_node("", type, inputs, attributes);
  if (node.domain.empty() || outputs.empty())
    fail(ErrorCode::kInvalidArgument, "the custom operator {} needs a domain, as in com.example.Gelu, and an output",
         quote(type));
  for (const auto& [wish, dtype, shape] : outputs) {
    const std::string& name =
        node.outputs.emplace_back(state_->names.fresh(wish.empty() ? node.name + "_output" : wish));
    const edit::Declaration declaration{name, static_cast<int>(dtype), edit::to_extents(shape)};
    state_->declare_value(declaration);
    state_->model.graph.declarations.push_back(declaration);
  }
  return state_->model.graph.nodes.emplace_back(std::move(node)).outputs;
}

std::string NetworkBuilder::conv(const std::string& x, const std::string& layer, const WindowOptions& options) {
  const Shape shape = state_->type_of(x).shape;
  const Integers& filters = state_->stored(layer + ".weight").shape();
  if (filters.size() < 3 || filters.size() != shape.size() || filters[1] < 1 || !shape[1].is_constant() ||
      shape[1].constant() % filters[1] != 0)
    fail(ErrorCode::kInvalidArgument, "the filters [{}] of {} do not fit its input, {}", join(filters, ", "),
         quote(layer), to_string(shape));
  AttributeMap attributes = window_attributes({filters.begin() + 2, filters.end()}, options);
  attributes["group"] = shape[1].constant() / filters[1];
  return state_->add(layer, "Conv", state_->operands(x, layer), attributes)[0];
}

std::string NetworkBuilder::linear(const std::string& x, const std::string& layer) {
  const NameList inputs = state_->operands(x, layer);
  if (state_->type_of(x).rank() == 2) return state_->add(layer, "Gemm", inputs, {{"transB", 1}})[0];
  const std::string y = state_->add(layer, "MatMul", {x, state_->add(layer, "Transpose", {inputs[1]})[0]})[0];
  return inputs.size() == 2 ? y : state_->add(layer, "Add", {y, inputs[2]})[0];
}

std::string NetworkBuilder::batch_norm(const std::string& x, const std::string& layer, double epsilon) {
  NameList inputs = {x};
  for (const char* part : {".weight", ".bias", ".running_mean", ".running_var"})
    inputs.push_back(state_->weight(layer + part, state_->type_of(x).dtype));
  state_->used.insert(layer + ".num_batches_tracked");
  return state_->add(layer, "BatchNormalization", inputs, {{"epsilon", epsilon}})[0];
}

std::string NetworkBuilder::layer_norm(const std::string& x, const std::string& layer, double epsilon) {
  const AttributeMap attributes = {{"axis", -state_->stored(layer + ".weight").rank()}, {"epsilon", epsilon}};
  return state_->add(layer, "LayerNormalization", state_->operands(x, layer), attributes)[0];
}

std::string NetworkBuilder::max_pool(const std::string& x, int64_t size, const WindowOptions& options) {
  return op("MaxPool", {x}, window_attributes(Integers(std::max(state_->type_of(x).rank() - 2, 1), size), options));
}

std::string NetworkBuilder::reshape(const std::string& x, const std::vector<int64_t>& shape) {
  return op("Reshape", {x, constant(tensor_from_integers(DType::kI64, {std::ssize(shape)}, shape))});
}

OnnxModel NetworkBuilder::finish() const {
  if (state_->outputs.empty()) fail(ErrorCode::kInvalidArgument, "the network has no outputs. Mark one with `output`");
  edit::Model model = state_->model;
  const edit::Links links(model.graph);
  const edit::Types& types = state_->inference.types();
  edit::Renaming renaming;
  for (const auto& [name, x] : state_->outputs) {
    if (!links.producer(x) || !renaming.emplace(x, name).second) model.graph.nodes.push_back({"Identity", {x}, {name}});
    model.graph.outputs.push_back(declare(name, state_->type_of(x), types));
  }
  edit::rename_values(model.graph, renaming);
  edit::remove_dead_code(model.graph);
  // What holds for open sizes in steps may not hold for all.
  if (!types.open_sizes.empty()) declare_outputs(model.graph, edit::infer_types(model));
  return OnnxModel(std::move(model));
}

}  // namespace tenon
