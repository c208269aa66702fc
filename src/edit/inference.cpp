#include "edit/inference.h"

#include <algorithm>

#include "edit/links.h"
#include "onnx/importer.h"

namespace tenon::edit {
namespace {

constexpr int64_t kTypicalOpenSize = 256;
constexpr int64_t kCommonStride = 32;
constexpr int64_t kLargestSizeFromData = 1 << 15;

/// Past real sizes, so that nothing true only of smaller ones is concluded, yet with room in 64 bits for their product
/// and for an attention's square of it.
int64_t bound_of(const std::vector<Extent>& shape, size_t axis) {
  const auto open_inner =
      std::count_if(shape.begin() + 1, shape.end(), [](const Extent& extent) { return !extent.size; });
  if (axis == 0) return open_inner == 0 ? 1 << 30 : 1 << 12;
  return open_inner == 1 ? 1 << 22 : open_inner == 2 ? 1 << 15 : 1 << 12;
}

Body graph_of_one(const Node& node) {
  Body graph = {.nodes = {node}};
  for (const std::string& name : node.outputs)
    if (!name.empty()) graph.outputs.push_back({name});
  return graph;
}

}  // namespace

struct Inference::State {
  State(const Model& model, bool takes_sizes_from_data)
      : context{.graph = {.initializers = model.graph.initializers},
                .opsets = model.opsets,
                .metadata = model.metadata,
                .functions = model.functions},
        importer(context, graph, nullptr, takes_sizes_from_data ? &rules : nullptr),
        scope{.graph = context.graph, .opset = context.opset()} {}

  Dim open_size(const std::vector<Extent>& shape, size_t axis) {
    const std::string name = onnx::is_size_name(shape[axis].name) ? shape[axis].name : "";
    if (const auto found = types.open_sizes.find(name); found != types.open_sizes.end()) return found->second;
    const int64_t step = axis == 0 || types.holds_for_all_sizes ? 1 : kCommonStride;
    const std::string shown = name.empty() ? "?" : name;
    const std::string label = step == 1 ? shown : tenon::format("({}/{})", shown, step);
    Dim size = Builder(graph).symbol(label, 1, kTypicalOpenSize / step, bound_of(shape, axis) / step) * step;
    if (!name.empty()) types.open_sizes[name] = size;
    return size;
  }

  void record(const std::string& name, const onnx::Operand& operand) {
    scope.values[name] = operand;
    lost.erase(name);
    const ValueId* id = std::get_if<ValueId>(&operand);
    if (!id) return;
    TensorType type{graph[*id].dtype, graph[*id].shape, graph[*id].constant};
    if (type.dtype == DType::kI64 && type.rank() <= 1 && is_constant(type.shape) &&
        product(type.shape).constant() <= kMaxRank)
      type.elements = importer.folder().settled_dims(*id);
    types.tensors[name] = std::move(type);
  }

  const Model context;  ///< All that a node may refer to, as it was at the start.
  const onnx::SizeRules rules = {{{"", kLargestSizeFromData}}};
  Graph graph;
  onnx::Importer importer;
  onnx::Scope scope;
  std::unordered_map<std::string, Declaration> declared;
  std::unordered_set<std::string> lost;
  Types types;
};

Inference::Inference(const Model& model, bool in_steps, bool takes_sizes_from_data)
    : state_(std::make_unique<State>(model, takes_sizes_from_data)) {
  state_->types.holds_for_all_sizes = !in_steps;
  for (const auto* list : {&model.graph.declarations, &model.graph.outputs})
    for (const Declaration& declaration : *list) state_->declared[declaration.name] = declaration;
  for (const auto& [name, constant] : model.graph.initializers)
    if (constant.foreign_type == 0 && constant.tensor.rank() <= kMaxRank) add_constant(name, constant.tensor);
}

Inference::Inference(Inference&&) noexcept = default;
Inference& Inference::operator=(Inference&&) noexcept = default;
Inference::~Inference() = default;

bool Inference::add_value(const Declaration& declaration) {
  const std::optional<DType> dtype = dtype_from_number(declaration.element_type);
  if (!dtype || !declaration.shape || declaration.shape->size() > kMaxRank) {
    state_->lost.insert(declaration.name);
    return false;
  }
  Shape shape;
  for (const Extent& extent : *declaration.shape)
    shape.push_back(extent.size ? *extent.size : state_->open_size(*declaration.shape, shape.size()));
  const ValueId value = state_->graph.add_value(*dtype, shape, declaration.name);
  state_->importer.folder().leave_to_run(value);
  state_->record(declaration.name, value);
  return true;
}

void Inference::add_constant(const std::string& name, const Tensor& tensor) {
  const ValueId value = state_->graph.add_constant(tensor, name);
  state_->importer.folder().catch_up();
  state_->record(name, value);
}

void Inference::add_node(const Node& node) {
  const Body single = graph_of_one(node);
  onnx::Scope scope{.graph = single, .parent = &state_->scope, .opset = state_->scope.opset};
  const size_t first = state_->graph.nodes.size();
  try {
    const std::vector<onnx::Operand> outputs = state_->importer.lower_graph(scope);
    for (size_t i = 0; i < outputs.size(); ++i) state_->record(single.outputs[i].name, outputs[i]);
  } catch (const Error&) {
    state_->importer.folder().drop_nodes_from(first);
    throw;
  }
}

bool Inference::try_node(const Node& node) {
  if (std::ranges::none_of(names_read(node), [&](const std::string& name) { return state_->lost.contains(name); })) {
    try {
      add_node(node);
      return true;
    } catch (const Error& error) {
      state_->types.failures.emplace_back(error.what());
    }
  }
  for (const std::string& name : node.outputs) {
    const auto found = state_->declared.find(name);
    add_value(found == state_->declared.end() ? Declaration{name} : found->second);
  }
  return false;
}

std::optional<Tensor> Inference::evaluate(const std::string& name) {
  const auto found = state_->scope.values.find(name);
  const ValueId* id = found == state_->scope.values.end() ? nullptr : std::get_if<ValueId>(&found->second);
  if (!id || !state_->importer.folder().is_constant(*id)) return std::nullopt;
  return state_->importer.folder().tensor(*id);
}

const Types& Inference::types() const { return state_->types; }

}  // namespace tenon::edit
