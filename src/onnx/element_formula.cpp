#include "onnx/element_formula.h"

#include <algorithm>
#include <limits>
#include <map>

#include "base/arithmetic.h"
#include "cpu/cpu.h"
#include "ir/expr_match.h"

namespace tenon::onnx {
namespace {

using Place = std::vector<int64_t>;

int64_t flat_index(const Place& place, const Place& shape) {
  int64_t index = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) index = index * shape[axis] + place[axis];
  return index;
}

Place place_of(int64_t index, const Place& shape) {
  Place place(shape.size());
  for (size_t axis = shape.size(); axis-- > 0; index /= shape[axis]) place[axis] = index % shape[axis];
  return place;
}

Expr literal_at(const Tensor& tensor, int64_t index) {
  Tensor one(tensor.dtype(), {});
  std::copy_n(tensor.data() + index * one.size_bytes(), one.size_bytes(), one.data());
  return is_float(one.dtype()) ? Expr::constant(one.dtype(), to_doubles(one)[0])
                               : Expr::integer(to_integers(one)[0], one.dtype());
}

/// `part`, whose operands are folded already, as a literal or a choice made if they allow that.
Expr folded_part(const Expr& part) {
  if (part->kind == Expr::Kind::kSelect && is_literal(part->operands[0]))
    return part->operands[part->operands[0]->integer != 0 ? 1 : 2];
  if (part->operands.empty() || !std::ranges::all_of(part->operands, [](const Expr& x) { return is_literal(x); }))
    return part;
  Graph graph;
  const tenon::Node node = {Map{part}, {}, {graph.add_value(part.type(), {})}};
  return literal_at(cpu::run_node(graph, node, {}, {}).front(), 0);
}

/// A GPU would fuse a product with the sum after it, and round once where ONNX rounds twice.
Expr rounded_alone(const Expr& part) {
  if (!is_apply(part, ScalarOp::kMultiply) || !is_float(part.type())) return part;
  return min(part, part.like(std::numeric_limits<float>::max()));
}

/// While it works, a fetch's input is the ValueId itself.
class ElementTracer {
 public:
  ElementTracer(const Graph& graph, Folder& folder) : graph_(graph), folder_(folder) {}

  /// The place is clamped, which serves both for broadcasting and for fetches.
  Expr element(ValueId id, Place place) {
    const Value& value = graph_[id];
    if (!is_constant(value.shape) || product(value.shape) == 0) return fetched(id, place);
    const Place shape = typical(value.shape);
    for (size_t axis = 0; axis < shape.size(); ++axis)
      place[axis] = std::clamp<int64_t>(place[axis], 0, shape[axis] - 1);
    const int64_t index = flat_index(place, shape);
    if (value.constant) return literal_at(*value.constant, index);
    if (const auto found = seen_.find({id, index}); found != seen_.end()) return found->second;
    const tenon::Node* node = folder_.producer(id);
    const bool is_open = node != nullptr && element_count(shape) <= kMostElements && --steps_left_ >= 0;
    const std::optional<Expr> traced = is_open ? through(*node, place, index) : std::nullopt;
    return seen_.emplace(std::pair(id, index), traced ? *traced : fetched(id, place)).first->second;
  }

 private:
  static constexpr int64_t kMostElements = 256;

  Expr fetched(ValueId id, const Place& place) const {
    std::vector<Expr> position;
    for (const int64_t at : place) position.push_back(Expr::integer(at));
    return Expr::fetch(id, graph_[id].dtype, std::move(position));
  }

  std::optional<Expr> through(const tenon::Node& node, Place place, int64_t index) {
    if (node.as<Map>()) return through_map(node, place);
    if (!std::ranges::all_of(node.inputs, [&](ValueId id) { return is_constant(graph_[id].shape); })) return {};
    if (node.as<Reshape>()) return element(node.inputs[0], place_of(index, typical(graph_[node.inputs[0]].shape)));
    if (const Transpose* transpose = node.as<Transpose>()) {
      Place source(place.size());
      for (size_t axis = 0; axis < place.size(); ++axis) source[transpose->perm[axis]] = place[axis];
      return element(node.inputs[0], source);
    }
    if (const Slice* slice = node.as<Slice>(); slice && is_constant(slice->starts)) {
      for (size_t axis = 0; axis < place.size(); ++axis)
        place[axis] = slice->starts[axis].constant() + place[axis] * slice->steps[axis];
      return element(node.inputs[0], place);
    }
    if (const Concat* concat = node.as<Concat>()) {
      for (const ValueId part : node.inputs) {
        const int64_t length = graph_[part].shape[concat->axis].constant();
        if (place[concat->axis] < length) return element(part, place);
        place[concat->axis] -= length;
      }
    }
    return std::nullopt;
  }

  Expr through_map(const tenon::Node& node, const Place& place) {
    const Expr result = rewrite(node.as<Map>()->expr, [&](const Expr& part) {
      if (part->kind == Expr::Kind::kIndex) return Expr::integer(place[part->index]);
      if (part->kind == Expr::Kind::kInput) return element(node.inputs[part->index], place);
      if (part->kind != Expr::Kind::kFetch) return rounded_alone(folded_part(part));
      const ValueId source = node.inputs[part->index];
      Place at;
      for (const Expr& operand : part->operands) {
        if (!is_literal(operand)) return Expr::fetch(source, graph_[source].dtype, part->operands);
        at.push_back(operand->integer);
      }
      return element(source, at);
    });
    const DType stored = graph_[node.output()].dtype;
    return result.type() == stored ? result : folded_part(cast(result, stored));
  }

  const Graph& graph_;
  Folder& folder_;
  std::map<std::pair<ValueId, int64_t>, Expr> seen_;
  int steps_left_ = 256;
};

}  // namespace

ElementFormula formula_of(const Graph& graph, Folder& folder, ValueId value, int64_t index) {
  folder.catch_up();
  const Expr traced = ElementTracer(graph, folder).element(value, place_of(index, typical(graph[value].shape)));
  std::vector<ValueId> inputs;
  const Expr expr = rewrite(traced, [&](const Expr& part) {
    if (part->kind != Expr::Kind::kFetch) return part;
    if (std::ranges::count(inputs, part->index) == 0) inputs.push_back(part->index);
    const auto input = static_cast<int>(std::ranges::find(inputs, part->index) - inputs.begin());
    return Expr::fetch(input, part.type(), part->operands);
  });
  return {std::move(inputs), expr};
}

}  // namespace tenon::onnx
