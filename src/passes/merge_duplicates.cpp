// f(x), f(x) -> f(x), for the primitives that exporters repeat: each layer builds its own copy of a mask.
#include <bit>
#include <numeric>
#include <unordered_map>

#include "passes/passes.h"

namespace tenon {
namespace {

constexpr int64_t kLargestComparedConstant = 4096;

/// Bytes that are equal only for equal things.
class Key {
 public:
  void add(int64_t number) { bytes.append(reinterpret_cast<const char*>(&number), sizeof number); }
  template <class Enum>
    requires std::is_enum_v<Enum>
  void add(Enum choice) {
    add(static_cast<int64_t>(choice));
  }
  void add(const DimInstruction& instruction) { add(instruction.op), add(instruction.operand); }
  void add(const Dim& dim) { add(dim.to_postfix()); }
  void add(const TapeStep& step) {
    const Expr::Data& part = *step.expr;
    add(part.kind), add(part.type), add(part.op), add(part.cast_to), add(part.index);
    add(std::bit_cast<int64_t>(part.real)), add(part.integer), add(step.operands);
    if (part.kind == Expr::Kind::kSize) add(part.size);
  }
  template <class T>
  void add(const std::vector<T>& items) {
    add(std::ssize(items));
    for (const T& item : items) add(item);
  }

  std::string bytes;
};

std::optional<std::string> key_of(const Graph& graph, const Node& node) {
  Key key;
  if (const auto* map = node.as<Map>()) {
    key.add(to_tape(map->expr));
  } else if (const auto* transpose = node.as<Transpose>()) {
    key.add(transpose->perm);
  } else if (const auto* slice = node.as<Slice>()) {
    key.add(slice->starts), key.add(slice->steps);
  } else if (const auto* concat = node.as<Concat>()) {
    key.add(concat->axis);
  } else if (const auto* reduce = node.as<Reduce>()) {
    key.add(reduce->reduction), key.add(reduce->axes);
  } else if (!node.as<Reshape>()) {
    return std::nullopt;
  }
  key.add(node.inputs), key.add(graph[node.output()].dtype), key.add(graph[node.output()].shape);
  return std::string(name_of(node.op)) + ":" + key.bytes;
}

std::string key_of(const Tensor& tensor) {
  Key key;
  key.add(tensor.dtype()), key.add(tensor.shape());
  return "constant:" + key.bytes.append(reinterpret_cast<const char*>(tensor.data()), tensor.size_bytes());
}

}  // namespace

void merge_duplicates(Graph& graph) {
  std::unordered_map<std::string, ValueId> first_with;
  std::vector<ValueId> replacement(graph.values.size());
  std::iota(replacement.begin(), replacement.end(), 0);
  const auto note = [&](std::string key, ValueId id) {
    replacement[id] = first_with.try_emplace(std::move(key), id).first->second;
  };
  for (ValueId id = 0; id < std::ssize(graph.values); ++id)
    if (graph[id].constant && graph[id].constant->count() <= kLargestComparedConstant)
      note(key_of(*graph[id].constant), id);
  for (Node& node : graph.nodes) {
    for (ValueId& id : node.inputs) id = replacement[id];
    if (std::optional<std::string> key = key_of(graph, node)) note(std::move(*key), node.output());
  }
  for (NamedValue& output : graph.outputs) output.value = replacement[output.value];
  remove_dead_code(graph);
}

}  // namespace tenon
