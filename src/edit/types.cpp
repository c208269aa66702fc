#include "edit/types.h"

#include <algorithm>

#include "edit/files.h"
#include "edit/links.h"
#include "onnx/importer.h"

namespace tenon::edit {
namespace {

/// Three such sizes and a few thousand channels still fit in 64 bits.
constexpr int64_t kMaxOpenSize = 1 << 14;
constexpr int64_t kTypicalOpenSize = 256;
constexpr int64_t kCommonStride = 32;

/// Lowers the nodes one at a time, so that one which fails costs only what follows from it.
class Inference {
 public:
  Inference(const Model& model, const onnx::ModelDef& parsed, const SourceModel& source, int64_t step)
      : model_(model),
        parsed_(parsed),
        step_(step),
        importer_(parsed, source, graph_, nullptr),
        scope_{.graph = parsed.graph, .opset = parsed.opset} {
    for (const auto* list : {&model.graph.declarations, &model.graph.outputs})
      for (const Declaration& declaration : *list) declared_[declaration.name] = &declaration;
  }

  Types run(const InputSizes& sizes) && {
    for (Declaration input : model_.graph.inputs) {
      if (const auto given = sizes.find(input.name); given != sizes.end()) {
        input.shape.emplace();
        for (const int64_t size : given->second) input.shape->push_back({size});
      }
      if (!adopt(input)) types_.failures.push_back(tenon::format("input {} has no usable type", quote(input.name)));
    }
    for (const auto& [name, constant] : model_.graph.initializers)
      if (constant.foreign_type == 0)
        types_.tensors[name] = {constant.tensor.dtype(), to_shape(constant.tensor.shape()), constant.tensor};
    for (size_t i = 0; i < model_.graph.nodes.size(); ++i) {
      const Node& node = model_.graph.nodes[i];
      if (!std::ranges::any_of(names_read(node), [&](const std::string& name) { return lost_.contains(name); }) &&
          lower(parsed_.graph.nodes[i]))
        continue;
      for (const std::string& name : node.outputs) {
        const auto found = declared_.find(name);
        adopt(found == declared_.end() ? Declaration{name} : *found->second);
      }
    }
    types_.symbols = graph_.symbols;
    types_.holds_for_all_sizes = step_ == 1;
    return std::move(types_);
  }

 private:
  Dim open_size(const std::string& name, bool is_first_axis) {
    if (const auto found = sizes_.find(name); found != sizes_.end() && !name.empty()) return found->second;
    const int64_t step = is_first_axis ? 1 : step_;
    // A size that is a multiple of its symbol does not lend the symbol its name.
    const Dim symbol = Builder(graph_).symbol(step == 1 ? name : "", 1, kTypicalOpenSize / step, kMaxOpenSize / step);
    return sizes_[name] = symbol * step;
  }

  /// Takes the model's word for a value that only the run computes.
  bool adopt(const Declaration& declaration) {
    const std::optional<DType> dtype = dtype_from_number(declaration.element_type);
    if (!dtype || !declaration.shape || declaration.shape->size() > kMaxRank) {
      lost_.insert(declaration.name);
      return false;
    }
    Shape shape;
    for (const auto& [size, name] : *declaration.shape) shape.push_back(size ? *size : open_size(name, shape.empty()));
    const ValueId value = graph_.add_value(*dtype, shape, declaration.name);
    importer_.folder().leave_to_run(value);
    scope_.values[declaration.name] = value;
    types_.tensors[declaration.name] = {*dtype, shape};
    return true;
  }

  bool lower(const onnx::NodeDef& node) {
    onnx::GraphDef single{.outputs = node.outputs, .nodes = {node}};
    std::erase(single.outputs, "");
    onnx::Scope scope{.graph = single, .parent = &scope_, .opset = scope_.opset};
    const size_t first = graph_.nodes.size();
    try {
      const std::vector<onnx::Operand> outputs = importer_.lower_graph(scope);
      for (size_t i = 0; i < outputs.size(); ++i) record(single.outputs[i], outputs[i]);
      return true;
    } catch (const Error& error) {
      importer_.folder().drop_nodes_from(first);
      types_.failures.emplace_back(error.what());
      return false;
    }
  }

  void record(const std::string& name, const onnx::Operand& operand) {
    scope_.values[name] = operand;
    const ValueId* id = std::get_if<ValueId>(&operand);
    if (!id) return;
    TensorType type{graph_[*id].dtype, graph_[*id].shape, graph_[*id].constant};
    if (type.dtype == DType::kI64 && type.rank() <= 1 && is_constant(type.shape) &&
        product(type.shape).constant() <= kMaxRank)
      type.elements = importer_.folder().settled_dims(*id);
    types_.tensors[name] = std::move(type);
  }

  const Model& model_;
  const onnx::ModelDef& parsed_;
  const int64_t step_;
  Graph graph_;
  onnx::Importer importer_;
  onnx::Scope scope_;
  std::unordered_map<std::string, const Declaration*> declared_;
  std::map<std::string, Dim> sizes_;
  std::unordered_set<std::string> lost_;
  Types types_;
};

}  // namespace

const TensorType* Types::find(const std::string& name) const {
  const auto found = tensors.find(name);
  return found == tensors.end() ? nullptr : &found->second;
}

Types infer_types(const Model& model, const InputSizes& sizes) {
  const SourceModel source = share_source(model);
  const onnx::ModelDef parsed = onnx::parse_model(source.onnx, source.name);
  Types types = Inference(model, parsed, source, 1).run(sizes);
  if (types.failures.empty() || types.symbols.empty()) return types;
  // A network that halves a height and doubles it again agrees with itself only at multiples of its stride.
  Types stepped = Inference(model, parsed, source, kCommonStride).run(sizes);
  const bool is_better =
      stepped.tensors.size() > types.tensors.size() || stepped.failures.size() < types.failures.size();
  return is_better ? stepped : types;
}

Declaration declare(const std::string& name, const TensorType& type, const Types& types) {
  Declaration declaration{name, static_cast<int>(type.dtype), std::vector<Extent>()};
  for (const Dim& dim : type.shape) {
    const std::optional<int> symbol = dim.symbol();
    if (dim.is_constant()) {
      declaration.shape->push_back({dim.constant()});
    } else {
      declaration.shape->push_back({std::nullopt, symbol ? types.symbols[*symbol].name : ""});
    }
  }
  return declaration;
}

}  // namespace tenon::edit
